"""`runbridge ui`, through the requests that MLflow's pages make."""

import contextlib
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
import requests

from tests.helpers import PROJECT, SECRET, call, command, write, write_lines
from tests.test_run import until

API = "ajax-api/2.0/mlflow"


@contextlib.contextmanager
def viewer(*arguments):
    """Its process, and its address."""
    with subprocess.Popen(command("ui", *arguments), stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stdout if line.startswith("See the charts: "))
            assert link.endswith("/#/experiments/1/runs?workflowType=machine_learning&compareRunsMode=CHART\n")
            yield process, re.search(r"http://127\.0\.0\.1:\d+", link)[0]
        finally:
            process.kill()


def runs(address):
    found = requests.post(f"{address}/{API}/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
    return {run["info"]["run_name"]: run["info"]["run_id"] for run in found}


def steps(address, run_id):
    found = requests.get(f"{address}/{API}/metrics/get-history", params={"run_id": run_id, "metric_key": "loss"})
    return [point["step"] for point in found.json()["metrics"]]


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_it_shows_a_folder_follows_it_and_leaves_nothing_behind(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "examples/output/jax-mlp", tmp_path / "jax-mlp")
    log = write_lines(tmp_path / "live/metrics.jsonl", [{"step": step, "loss": 1 / step} for step in (1, 2, 3)])
    write(tmp_path / "live/config.json", {"lr": 0.1, "api_key": SECRET})
    write(Path("browser"), '#!/bin/sh\necho "$1" > opened').chmod(0o755)
    monkeypatch.setenv("BROWSER", "./browser")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    before = files_in(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken, viewer(tmp_path, "--port", taken.getsockname()[1]) as started:
        process, address = started
        ids = runs(address)
        assert (ids.keys(), address.endswith(f":{taken.getsockname()[1]}")) == ({"jax-mlp", "live"}, False)
        assert until(lambda: Path("opened").exists() and Path("opened").read_text()).startswith(address)
        assert "<title>MLflow</title>" in requests.get(address).text
        report = {"run_uuid": ids["jax-mlp"], "path": "sharding/report.html"}
        assert "fsdp" in requests.get(f"{address}/get-artifact", params=report).text
        shown = requests.get(f"{address}/{API}/runs/get", params={"run_id": ids["live"]}).text
        assert ("[redacted]" in shown, SECRET in shown, files_in(tmp_path)) == (True, False, before)

        refused = [
            requests.post(
                f"{address}/{API}/experiments/create", json={"name": "x", "artifact_location": str(tmp_path)}
            ),
            requests.post(f"{address}/{API}/runs/delete", json={"run_id": ids["live"]}),
            requests.post(f"{address}/{API}/upload-artifact"),
            requests.get(address, headers={"Host": "example.org"}),
        ]
        assert [answer.status_code for answer in refused] == [403] * 4

        with log.open("a") as file:
            file.write('{"step": 4, "loss": 0.2}\n')
        until(lambda: steps(address, ids["live"]) == [1, 2, 3, 4])
        others = psutil.Process(process.pid).children(recursive=True)
        listening = [one.laddr.ip for other in others for one in other.net_connections() if one.status == "LISTEN"]
        process.send_signal(signal.SIGINT)
        assert (listening, process.wait()) == (["127.0.0.1"], 0)
        assert not [one for one in others if one.is_running() and one.status() != "zombie"]

    with viewer(tmp_path) as (_, address):
        assert runs(address) == ids


def test_without_the_extra_it_says_what_to_install(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("bridge.viewer.viewing.installed", lambda name: None)
    done = call(capsys, "ui", tmp_path)
    assert (done.status, bool(re.search(r"the extra `ui`.* install .*mlflow==\d", done.err))) == (2, True)
