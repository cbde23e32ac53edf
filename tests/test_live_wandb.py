"""A W&B project as the source, and MLflow's logins and models, which the older servers lack."""

import math
import subprocess
import sys

import pytest
import requests

import bridge
from bridge.testing.training import Training
from tests.helpers import SECRET, history, mlflow_points, mlflow_runs, points, read_one
from tests.services import ADMIN

PROJECT = "wandb://standin/vision"
TRAINING = f"""
import wandb
from bridge.testing import media
open("sample.png", "wb").write(media.png(1))
open("notes.txt", "w").write("kept")
settings = wandb.Settings(x_disable_stats=True, x_disable_machine_info=True, silent=True)
config = {{"lr": 0.1, "api_key": "{SECRET}"}}
with wandb.init(project="vision", name="a", config=config, tags=["x"], notes="Why", settings=settings) as run:
    run.define_metric("val/*", step_metric="epoch")
    for step in range(700):
        evaluation = {{"val/acc": step / 1000, "epoch": step // 100}}
        run.log({{"loss": 1 / (step + 1), "odd": float("nan")}} if step % 100 else evaluation)
    run.log({{"sample": wandb.Image("sample.png")}})
    run.summary["test_acc"] = 0.75
    run.save("notes.txt", policy="now")
"""


@pytest.fixture
def logged(standin):
    """By the SDK, online. Its folder is in the current directory."""
    subprocess.run([sys.executable, "-c", TRAINING], check=True)
    return standin.runs()[0]


def test_a_run_reads_as_from_its_folder_and_is_one_run_with_it(logged, database):
    live, on_disk = read_one(PROJECT), read_one("wandb")
    assert str(history(live)) == str(history(on_disk))
    assert (len(live.metrics["loss"]), points(live, "val/acc")[-1], math.isnan(live.metrics["odd"].values[0])) == (
        693,
        (6, 0.6),
        True,
    )
    assert (live.name, live.status, live.params) == ("a", "finished", {"lr": 0.1, "api_key": "[redacted]"})
    assert (live.recording.notes, live.recording.labels, points(live, "test_acc")) == ("Why", ["x"], [(700, 0.75)])
    assert live.attachments[:1] == on_disk.attachments  # there, the saved file is a link out of the folder
    assert [(one.key, one.kind) for one in live.attachments] == [("sample", "image"), ("notes.txt", "file")]

    (first,), (second,) = (bridge.sync(path, tracking_uri=database) for path in ("wandb", PROJECT))
    assert (second.run_id, second.points_sent, second.error) == (first.run_id, 0, None)
    assert len(bridge.read([PROJECT, "wandb"])) == 1


def test_a_growing_run_is_followed_to_both_trackers_through_refusals(logged, standin, database):
    standin.edit(logged, state="running")
    where = {"to": ["mlflow", "wandb"], "tracking_uri": database, "project": "copy"}
    standin.faults({"match": "HistoryPage", "status": 502}, {"match": "Runs", "status": 429, "times": 2})
    assert bridge.sync(PROJECT, **where).ok
    standin.edit(logged, history=[{"loss": 0.001, "_timestamp": 2e9}])
    assert [result.points_sent for result in bridge.sync(PROJECT, **where)] == [1, 1]

    before = standin.requests()
    assert {result.action for result in bridge.sync(PROJECT, tracking_uri=database)} == {"unchanged"}
    assert {result.action for result in bridge.sync(PROJECT, tracking_uri=database)} == {"unchanged"}
    assert standin.requests()["HistoryPage"] == before["HistoryPage"]

    standin.edit(logged, state="failed", events=[{"system.memory": 5, "_timestamp": 2e9}])
    assert bridge.sync(PROJECT, **where).ok
    assert bridge.verify(PROJECT, **where).ok
    (run,) = mlflow_runs(database, "vision").values()
    assert (run.info.status, run.data.metrics["system/system_memory_usage_percentage"]) == ("FAILED", 5)
    assert [len(mlflow_points(database, run.info.run_id, key)) for key in ("loss", "test_acc")] == [694, 1]
    assert standin.runs("vision")[0]["config"] == logged["config"]


def test_a_history_that_lags_is_not_taken_for_whole(logged, standin, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    standin.conditions(history_lag=600)
    standin.edit(logged, history=[{"loss": 0.001}])
    assert "fewer than the 702 rows" in read_one(PROJECT).error


def test_runbridges_own_runs_come_without_its_bookkeeping(standin, database, tmp_path):
    training = Training(tmp_path / "out", max_steps=8).train(3, live_log=True).train(3, save=False, live_log=True)
    bridge.sync(tmp_path, "wandb", project="vision")
    (copy,) = bridge.sync(PROJECT, tracking_uri=database)
    training.resume().train(5, live_log=True)
    assert bridge.sync(tmp_path, "wandb", project="vision")[0].replaces
    (followed,) = bridge.sync(PROJECT, tracking_uri=database)
    (run,) = mlflow_runs(database, "vision").values()
    assert (followed.run_id, run.info.status) == (copy.run_id, "FINISHED")
    assert mlflow_points(database, copy.run_id, "train/loss") == training.losses
    assert [key for key in run.data.params if "runbridge" in key] == []
    (by_folder,) = bridge.sync(tmp_path, tracking_uri=database)
    assert (by_folder.run_id, by_folder.points_sent) == (copy.run_id, 0)


@pytest.mark.parametrize(("path", "cause"), [(PROJECT, "no such project"), ("wandb://standin", "ENTITY/PROJECT")])
def test_a_wrong_path_names_the_cause(standin, path, cause):
    with pytest.raises(bridge.UsageError, match=cause):
        bridge.read(path)


def test_an_mlflow_server_with_a_login_and_a_logged_model(guarded_server, unique, monkeypatch):
    def post(endpoint, **fields):
        return requests.post(f"{guarded_server}/api/2.0/mlflow/{endpoint}", json=fields, auth=ADMIN).json()

    where = {"experiment_id": post("experiments/create", name=unique)["experiment_id"]}
    run_id = post("runs/create", **where)["run"]["info"]["run_id"]
    model = post("logged-models", **where, name="net", source_run_id=run_id)["model"]["info"]
    post("runs/outputs", run_id=run_id, models=[{"model_id": model["model_id"], "step": 0}])
    bucket, _, key = model["artifact_uri"].partition(":/")[2].lstrip("/").partition("/")
    requests.put(
        f"{guarded_server}/api/2.0/mlflow-artifacts/artifacts/{bucket}/{key}/MLmodel", b"flavors: {}", auth=ADMIN
    )

    path = f"mlflow+{guarded_server}?experiment={unique}"
    with pytest.raises(bridge.UsageError, match="set RUNBRIDGE_SOURCE_TOKEN"):
        bridge.read(path)
    monkeypatch.setenv("RUNBRIDGE_SOURCE_USERNAME", ADMIN[0])
    monkeypatch.setenv("RUNBRIDGE_SOURCE_PASSWORD", ADMIN[1])
    assert [(one.key, one.read()) for one in read_one(path).attachments] == [("models/net/MLmodel", b"flavors: {}")]


@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
def test_the_check_of_an_account_cleans_up_after_itself(tracker, standin, proxy, monkeypatch):
    command = [sys.executable, "-m", "runbridge.testing", tracker, "-k", "arrives_whole"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout
    made, deleted = (proxy.bodies(f"experiments/{what}") for what in ("create", "delete"))
    assert (standin.every_run(), len(deleted)) == ([], len(made))
    assert made or standin.requests()["DeleteProject"]
