"""`bridge.record`. tests/training has the callbacks, and real models."""

import json
import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections import namedtuple
from dataclasses import make_dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydantic
import pytest

import bridge
from tests.helpers import SECRET, history, mlflow_points, mlflow_runs, points, read_one, spawn, write

LOOP = """
import os, signal, sys, time, bridge
{before}
with bridge.record("out", to={to!r}, params={{"lr": 0.1}}) as recorder:
    for step in range(1, 6):
        recorder.log({{"loss": 1 / step}}, step)
    {ending}
"""
LOGGED = [(step, 1 / step) for step in range(1, 6)]
SIGTERM = "os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.1)"


def run_loop(ending="pass", before="", to=None, arguments=(), **env):
    script = write(Path("code/train.py"), LOOP.format(before=before, ending=ending, to=to))
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, env=os.environ | env)


def record(folder, steps, scale=1.0, **options):
    with bridge.record(folder, None, **options) as recorder:
        for step in steps:
            recorder.log({"loss": scale / step}, step)


def test_a_loop_is_recorded(tmp_path):
    params = Namespace(lr=0.1, optimizer={"name": "adam"}, api_key=SECRET)
    with bridge.record(tmp_path, None, params, name="mine", tags={"team": "a"}, group="g") as recorder:
        recorder.log({"loss": np.float32(0.5), "val": {"acc": np.array(1)}, "note": "text", "many": np.ones(2)})
        recorder.log({"loss": 0.25})
        recorder.saved(write(tmp_path / "best.pt", "x"), best=True)
        recorder.saved(tmp_path / "last.pt")
    run = read_one(tmp_path)
    assert history(run) == {"loss": [(0, 0.5), (1, 0.25)], "val.acc": [(0, 1)]}
    assert run.params == {"api_key": "[redacted]", "lr": 0.1, "optimizer.name": "adam"}
    assert [note.rpartition(": ")[2] for note in run.notes] == [
        "left out values that are not numbers, under many, note"
    ]
    assert (run.name, run.status, run.group.name, run.tags["team"]) == ("mine", "finished", "g", "a")
    assert (run.best_checkpoint, run.ended > run.started) == (str(tmp_path / "best.pt"), True)
    assert 0 < run.metrics["system/system_memory_usage_percentage"].values[-1] < 100


@pytest.mark.parametrize(
    "kind",
    [
        make_dataclass("Slotted", ["lr"], slots=True),
        namedtuple("Named", ["lr"]),
        pydantic.create_model("Model", lr=(float, ...)),
    ],
)
def test_params_come_in_any_usual_container(tmp_path, kind):
    record(tmp_path, [1], params=kind(lr=0.1))
    assert read_one(tmp_path).params == {"lr": 0.1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "before", "code", "status", "reason", "message"),
    [
        ("raise ValueError('bad')", "", 1, "FAILED", "exception", "ValueError: bad"),
        (
            "raise RuntimeError('CUDA out of memory')",
            "",
            1,
            "FAILED",
            "out_of_memory",
            "RuntimeError: CUDA out of memory",
        ),
        ("sys.exit(3)", "", 3, "FAILED", "exception", "SystemExit: 3"),
        ("sys.exit()", "", 0, "FINISHED", None, None),
        ("signal.raise_signal(signal.SIGINT)", "", -signal.SIGINT, "KILLED", "interrupted", "KeyboardInterrupt"),
        (SIGTERM, "", -signal.SIGTERM, "KILLED", "interrupted", "SIGTERM"),
        (SIGTERM, "signal.signal(15, lambda *_: sys.exit(7))", 7, "KILLED", "interrupted", "SIGTERM"),
        (SIGTERM, "signal.signal(15, lambda *_: None)", 0, "KILLED", "interrupted", "SIGTERM"),
        (SIGTERM, "signal.signal(15, signal.SIG_IGN)", 0, "FINISHED", None, None),
    ],
)
def test_however_it_ends_every_row_arrives_and_the_process_ends_as_it_would(
    database, ending, before, code, status, reason, message
):
    done = run_loop(
        ending, f"signal.signal(2, signal.default_int_handler); {before}", "mlflow", MLFLOW_TRACKING_URI=database
    )
    (run,) = mlflow_runs(database).values()
    assert (done.returncode, run.info.status) == (code, status), done.stderr
    assert (run.data.tags.get("exit.reason"), run.data.tags.get("exit.message")) == (reason, message)
    assert mlflow_points(database, run.info.run_id, "loss") == LOGGED


def test_a_handler_that_exits_at_once_still_leaves_every_row():
    done = run_loop(SIGTERM, "signal.signal(15, lambda *_: os._exit(9))", SLURM_JOB_END_TIME=str(int(time.time())))
    run = read_one("out")
    assert (done.returncode, points(run, "loss"), run.tags["exit.reason"]) == (9, LOGGED, "time_limit")


def test_a_forked_worker_that_is_terminated_does_not_end_the_run():
    worker = "import multiprocessing as m; p = m.get_context('fork').Process(target=time.sleep, args=[9]); p.start()"
    done = run_loop(
        f"{worker}; time.sleep(0.2); p.terminate(); p.join(); print(p.exitcode, open('out/runbridge.json').read())"
    )
    code, record = done.stdout.split(maxsplit=1)
    assert (code, json.loads(record)["exit"], read_one("out").status) == ("-15", None, "finished")


def test_the_launch_is_recorded_without_its_secrets():
    os.mkdir("code")
    git = ["git", "-C", "code", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    arguments = ["--hub_token", SECRET, f"wandb.api_key={SECRET}", "--lr", "3"]
    run_loop(f"raise ValueError('refused: token={SECRET}')", arguments=arguments, SLURM_JOB_ID="77")
    tags = read_one("out").tags
    assert shlex.split(tags["command"])[1:] == [
        "code/train.py",
        "--hub_token",
        "[redacted]",
        "wandb.api_key=[redacted]",
        "--lr",
        "3",
    ]
    assert (tags["git.commit"], tags["slurm.job_id"]) == (
        subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip(),
        "77",
    )
    assert SECRET not in Path("out/runbridge.json").read_text()


def test_a_death_before_the_first_row_leaves_a_failed_run(tmp_path):
    with pytest.raises(ValueError, match="early"), bridge.record(tmp_path, None, {"lr": 1}):
        raise ValueError("early")
    run = read_one(tmp_path)
    assert (run.status, run.params, run.history) == ("failed", {"lr": 1}, {})


def test_a_resume_goes_on_in_the_record_and_a_new_start_is_another_run(tmp_path):
    record(tmp_path, range(1, 6))
    record(tmp_path, range(4, 8), scale=2)
    run = read_one(tmp_path)
    assert points(run, "loss") == LOGGED[:3] + [(step, 2 / step) for step in range(4, 8)]
    assert run.metrics["system/cpu_utilization_percentage"].steps.tolist() == [0, 1]
    record(tmp_path, range(1, 4), scale=3)
    assert [len(run.metrics["loss"]) for run in bridge.read(tmp_path)] == [7, 3]


def test_a_folder_that_cannot_be_written_does_not_stop_the_loop(tmp_path, caplog):
    record(write(tmp_path / "file", "") / "out", [1, 2])
    assert "training goes on" in caplog.text
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_gpus_are_sampled_under_mlflows_names(tmp_path, monkeypatch):
    def unsupported(gpu):
        raise LookupError

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=bool,
        nvmlShutdown=bool,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=lambda number: number or unsupported(number),  # the first cannot be reached
        nvmlDeviceGetMemoryInfo=lambda gpu: SimpleNamespace(used=2e9, total=8e9),
        nvmlDeviceGetUtilizationRates=unsupported,
        nvmlDeviceGetPowerUsage=lambda gpu: 150_000,
        nvmlDeviceGetEnforcedPowerLimit=lambda gpu: 300_000,
    )
    monkeypatch.setattr("bridge.callbacks.sampling.pynvml", nvml)
    monkeypatch.setattr("bridge.callbacks.sampling.psutil", None)
    record(tmp_path, [1])
    assert {key: series.values[0] for key, series in read_one(tmp_path).metrics.items() if key != "loss"} == {
        "system/gpu_1_memory_usage_megabytes": 2000,
        "system/gpu_1_memory_usage_percentage": 25,
        "system/gpu_1_power_usage_watts": 150,
        "system/gpu_1_power_usage_percentage": 50,
    }


def test_a_file_called_bridge_py_is_not_run(database):
    write(Path("bridge.py"), "open('ran', 'w')")
    run_loop(to="mlflow", MLFLOW_TRACKING_URI=database)
    assert (len(mlflow_runs(database)), os.path.exists("ran")) == (1, False)


def test_the_advice_after_a_timeout_works_from_another_directory(tmp_path, standin, caplog, monkeypatch):
    where = {"tracking_uri": "sqlite:///mine.db", "experiment": "e", "entity": "team", "files": "auto"}
    database = f"sqlite:///{Path('mine.db').resolve()}"
    with caplog.at_level(logging.WARNING), bridge.record("my run", ["mlflow", "wandb"], timeout=0, **where) as recorder:
        recorder.log({"loss": 1})
    monkeypatch.chdir(tmp_path)
    assert spawn(*shlex.split(caplog.text.split("`")[1])[1:]).status == 0
    assert (len(mlflow_runs(database, "e")), [run["entity"] for run in standin.runs()]) == (1, ["team"])


@pytest.mark.slow
def test_a_tracker_that_hangs_delays_a_death_by_the_timeout_and_its_password_is_not_shown(tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uri = f"http://me:{SECRET}@127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(ValueError, match="mine"), bridge.record(tmp_path, tracking_uri=uri, timeout="1s"):
            raise ValueError("mine")
    assert ("did not answer within 1 s" in caplog.text, SECRET in caplog.text) == (True, False)
