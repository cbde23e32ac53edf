"""An `mlflow server` as the source."""

import base64
import itertools
import json
import math
import os
import time
from pathlib import Path

import pytest
import requests

import bridge
from bridge.testing import media
from bridge.testing.training import Training
from tests.helpers import SECRET, call, mlflow_points, mlflow_runs, read_one
from tests.proxy import Proxy, refusal

pytestmark = pytest.mark.any_server

T = int(time.time() - 1000) * 1000
READS = {"runs/search", "experiments/search"}


class Source:
    """An experiment that a training logs to. runbridge sees it through a proxy."""

    def __init__(self, proxy, name):
        self.proxy, self.name, self.path = proxy, name, f"mlflow+{proxy.url}?experiment={name}"
        self.number = self.post("experiments/create", name=name)["experiment_id"]

    def post(self, endpoint, **fields):
        reply = requests.post(f"{self.proxy.upstream}/api/2.0/mlflow/{endpoint}", json=fields)
        reply.raise_for_status()
        return reply.json()

    def start(self, name, tags=(), **params):
        tags = [{"key": key, "value": value} for key, value in dict(tags).items()]
        run = self.post("runs/create", experiment_id=self.number, run_name=name, start_time=T, tags=tags)["run"]
        run_id = run["info"]["run_id"]
        self.post("runs/log-batch", run_id=run_id, params=[{"key": k, "value": str(v)} for k, v in params.items()])
        return run_id

    def log(self, run_id, steps, key="loss", values=None):
        logged = zip(steps, values or [1 / step for step in steps], strict=True)
        metrics = [{"key": key, "step": step, "value": value, "timestamp": T + step} for step, value in logged]
        self.post("runs/log-batch", run_id=run_id, metrics=metrics)

    def save(self, run_id, name, content):
        address = f"{self.proxy.upstream}/api/2.0/mlflow-artifacts/artifacts/{self.number}/{run_id}/artifacts/{name}"
        requests.put(address, content).raise_for_status()

    def end(self, run_id, status="FINISHED"):
        self.post("runs/update", run_id=run_id, status=status, end_time=T + 9000)

    def training(self, folder, **more):
        """The server is shared, and would take two tests' trainings with one seed for one run."""
        return Training(folder, f"{self.name} {folder.name}", **more)

    def asked(self):
        """The requests since the last call. None of them may write."""
        seen, self.proxy.seen = self.proxy.seen, []
        assert [one.path for one in seen if one.method != "GET" and one.endpoint not in READS] == []
        return seen


@pytest.fixture
def source(server, unique):
    with Proxy(server, unique) as proxy:
        yield (made := Source(proxy, unique))
        made.asked()


def curve(steps):
    return [(step, 1 / step) for step in steps]


def actions(report):
    assert report.ok, report.runs
    return [result.action for result in report]


def test_a_run_arrives_whole_on_both_trackers(source, database, standin):
    parent = source.start("search")
    run_id = source.start("trial", {"mlflow.parentRunId": parent, "team": "a"}, lr=0.1, api_key=SECRET)
    source.log(run_id, range(1, 6))
    source.log(run_id, [1, 2, 3], "odd", ["NaN", "Infinity", "-Infinity"])
    weights = os.urandom(3 << 20)
    source.save(run_id, "model/weights.bin", weights)
    source.save(run_id, "config.yaml", f"api_key: {SECRET}\n".encode())
    source.save(run_id, f"images/sample+step+3+timestamp+{T}+x.png", media.png(1))
    source.end(run_id, "FAILED")

    where = {"to": ["mlflow", "wandb"], "tracking_uri": database}
    assert actions(bridge.sync(source.path, **where)) == ["created"] * 4
    assert bridge.verify(source.path, **where).ok
    runs = mlflow_runs(database, source.name)
    run, tags = runs["trial"], runs["trial"].data.tags
    assert (run.info.status, run.info.start_time, run.data.params) == (
        "FAILED",
        T,
        {"lr": "0.1", "api_key": "[redacted]"},
    )
    assert (tags["team"], tags["recorded.id"], tags["mlflow.parentRunId"]) == ("a", run_id, runs["search"].info.run_id)
    assert mlflow_points(database, run.info.run_id, "loss") == curve(range(1, 6))
    files = Path(run.info.artifact_uri.removeprefix("file://"))
    assert ((files / "model/weights.bin").read_bytes(), SECRET in (files / "config.yaml").read_text()) == (
        weights,
        False,
    )
    (on_wandb,) = (one for one in standin.runs(source.name) if one["displayName"] == "trial")
    assert str([row["odd"] for row in on_wandb["history"] if "odd" in row]) == str([math.nan, math.inf, -math.inf])
    assert any("sample" in row for row in on_wandb["history"])


def test_only_what_has_changed_is_asked_for(source, database):
    ids = [source.start(name) for name in "ab"]
    for run_id in ids:
        source.log(run_id, range(1, 50))
        source.log(run_id, [1, 2], "acc")
        source.save(run_id, "weights.bin", os.urandom(3 << 20))
        source.save(run_id, "notes.txt", b"small")
    bridge.sync(source.path, tracking_uri=database)
    source.asked()
    assert actions(bridge.sync(source.path, tracking_uri=database)) == ["unchanged"] * 2
    assert len(source.asked()) == 2

    source.log(ids[0], [50, 51])
    assert sorted(result.points_sent for result in bridge.sync(source.path, tracking_uri=database)) == [0, 2]
    asked = source.asked()
    histories = [one.body for one in asked if one.endpoint == "metrics/get-history"]
    assert {(one["run_id"], one["metric_key"]) for one in histories} == {(ids[0], "loss")}
    assert json.loads(base64.b64decode(histories[0]["page_token"])) == {"offset": 48}
    assert not [one for one in asked if "get-artifact" in one.path]

    # The listing shows neither of these, so they come with the run's end.
    source.log(ids[0], [0], values=[7])
    source.save(ids[0], "notes.txt", b"other")
    source.end(ids[0])
    bridge.sync(source.path, tracking_uri=database)
    assert bridge.verify(source.path, tracking_uri=database).ok


def test_it_follows_a_growing_run_through_refusals_and_short_pages(source, database):
    number = itertools.count()

    def trouble(request):
        if (turn := next(number) % 5) in (1, 3):
            return refusal(429, **{"Retry-After": "0"}) if turn == 1 else refusal(502)
        request.body |= {"max_results": 1} if request.endpoint == "runs/search" else {}
        request.path = request.path.replace("max_results=25000", "max_results=7")
        return None

    source.proxy.rule, ids = trouble, [source.start(name) for name in "ab"]
    for first in (1, 21):
        for run_id in ids:
            source.log(run_id, range(first, first + 20))
        assert bridge.sync(source.path, tracking_uri=database).ok
    runs = mlflow_runs(database, source.name).values()
    assert [mlflow_points(database, run.info.run_id, "loss") for run in runs] == [curve(range(1, 41))] * 2


def test_a_history_that_comes_short_is_not_taken_for_whole(source, database, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    source.log(run_id := source.start("a"), range(1, 9))
    source.end(run_id)
    source.proxy.rule = lambda request: (200, {}, b"{}") if request.endpoint == "metrics/get-history" else None
    assert "lacks its latest point" in bridge.sync(source.path, tracking_uri=database)[0].error
    source.proxy.rule = lambda request: None
    assert bridge.sync(source.path, tracking_uri=database)[0].points_sent == 8


def test_a_server_without_its_artifact_store_still_gives_its_curves(source, database):
    source.log(source.start("a"), range(1, 9))
    source.proxy.rule = lambda request: refusal(500, "no credentials") if request.endpoint == "artifacts/list" else None
    (result,) = bridge.sync(source.path, tracking_uri=database)
    assert (result.points_sent, "left out its artifacts" in result.warnings[0]) == (8, True)


def test_an_artifacts_name_leads_nowhere_else(source):
    source.start("a")
    listed = json.dumps({"files": [{"path": "../../outside.txt", "file_size": 1}]}).encode()
    source.proxy.rule = lambda request: (200, {}, listed) if request.endpoint == "artifacts/list" else None
    assert read_one(source.path).attachments == []


def test_artifacts_can_be_excluded(source):
    source.save(run_id := source.start("a"), "big/a.bin", b"1")
    source.save(run_id, "b.txt", b"2")
    kept = [[one.key for one in read_one(source.path, exclude=[glob]).attachments] for glob in ("big", "artifacts")]
    assert kept == [["b.txt"], []]


def test_each_login_stays_on_its_side(source, server, unique, monkeypatch):
    source.log(source.start("a"), [1, 2])
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "of-the-destination")
    for token, header in (("", None), ("of-the-source", "Bearer of-the-source")):
        monkeypatch.setenv("RUNBRIDGE_SOURCE_TOKEN", token)
        with Proxy(server, unique) as destination:
            assert bridge.sync(source.path, tracking_uri=destination.url, experiment=f"{unique}-copy", force=True).ok
        assert {one.headers.get("Authorization") for one in source.asked()} == {header}
        assert {one.headers.get("Authorization") for one in destination.seen} == {"Bearer of-the-destination"}


def test_a_run_that_vanishes_is_reported_and_stays(source, database):
    ids = [source.start(name) for name in "ab"]
    bridge.sync(source.path, tracking_uri=database)
    source.post("runs/delete", run_id=ids[0])
    assert bridge.sync(source.path, tracking_uri=database).warnings == [
        "a: it has vanished from its source, and stays on the tracker"
    ]
    assert [one.name for one in bridge.status(source.path, tracking_uri=database).orphans] == ["a"]
    assert mlflow_runs(database, source.name).keys() == {"a", "b"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_that_comes_by_its_folder_and_by_its_server_is_one(source, server, database, tmp_path, order):
    training = source.training(tmp_path / "out").train(5)
    bridge.sync(tmp_path, tracking_uri=server, experiment=source.name)
    results = [
        bridge.sync(path, tracking_uri=database, experiment="all")[0] for path in [tmp_path, source.path][::order]
    ]
    assert results[0].run_id == results[1].run_id
    assert mlflow_points(database, results[0].run_id, "loss") == training.losses


def test_a_copy_follows_a_run_that_was_replaced(source, server, database, tmp_path):
    training = source.training(tmp_path / "out", max_steps=8).train(3, live_log=True)
    training.train(3, save=False, live_log=True)
    there = {"tracking_uri": server, "experiment": source.name}
    bridge.sync(tmp_path, **there)
    (copy,) = bridge.sync(source.path, tracking_uri=database)
    training.resume().train(5, live_log=True)
    assert bridge.sync(tmp_path, **there)[0].replaces
    (followed,) = report = bridge.sync(source.path, tracking_uri=database)
    assert (followed.run_id, followed.points_taken_back > 0, report.warnings) == (copy.run_id, True, [])
    assert mlflow_points(database, copy.run_id, "loss") == training.losses


def test_mirrors_in_both_directions_settle(source, server, standin, tmp_path):
    source.log(run_id := source.start("theirs"), range(1, 6))
    source.end(run_id)
    bridge.sync(source.training(tmp_path / "ours").train(4).folder, "wandb", project=source.name)
    bridge.sync(source.training(tmp_path / "also").train(4).folder, tracking_uri=server, experiment=source.name)

    def both():
        back = bridge.sync(f"wandb://standin/{source.name}", tracking_uri=server)
        return {*actions(bridge.sync(source.path, "wandb")), *actions(back)}

    both(), both()
    assert both() <= {"unchanged", "skipped"}
    names = sorted(run["displayName"] for run in standin.runs(source.name))
    assert names == sorted(mlflow_runs(server, source.name)) == ["also", "ours", "theirs"]


def test_one_run_by_its_id_or_its_link(source, capsys):
    first, second = source.start("a", lr=1), source.start("b", lr=2)
    paths = (
        f"mlflow+{source.proxy.url}?run={first}",
        f"mlflow+{source.proxy.url}/#/experiments/{source.number}/runs/{second}",
    )
    assert bridge.diff(*paths).params == {"lr": ("1", "2")}
    assert len(bridge.read(f"mlflow+{source.proxy.url}")) == 2


@pytest.mark.parametrize(
    ("path", "cause"),
    [("?experiment=none", "none"), ("?project=a", "may stand only experiment=NAME"), ("/nothing", "HTTP 404")],
)
def test_a_wrong_path_names_the_cause(server, capsys, path, cause):
    done = call(capsys, "inspect", f"mlflow+{server}{path}".replace("//", f"//me:{SECRET}@"))
    assert (done.status, cause in done.err, SECRET in done.err) == (2, True, False)


def test_a_run_that_was_replaced_twice_is_the_same_by_its_id(source):
    first = source.start("a", {"runbridge.retired": "e"})
    second = source.start("a", {"runbridge.retired": "e", "runbridge.replaces": first})
    source.log(third := source.start("a", {"runbridge.replaces": second}), [1, 2])
    paths = source.path, f"mlflow+{source.proxy.url}?run={third}"
    assert [read_one(path).tags["recorded.id"] for path in paths] == [first, first]
