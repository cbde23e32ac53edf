"""What a person sees of a run: its times, its description, its models and its page of sizes."""

import os
import re

import pytest
from mlflow import MlflowClient

import bridge
from bridge.pages.description import description
from bridge.pages.sharding_page import sharding_page
from bridge.sinks.mlflow import MlflowSink
from bridge.sinks.wandb import WandbSink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.helpers import PROJECT, losses, mlflow_runs, opened, read_one, write, write_lines, write_state

HOUR = 3600
NOON = 1_700_000_000


def dated(folder, moment):
    for path in folder.rglob("*") if folder.is_dir() else [folder]:
        os.utime(path, (moment, moment))


def finetune(folder, scale=1.0, **state):
    rows = [*losses(range(1, 11), scale), {"step": 10, "eval_loss": scale / 4}]
    best = {"best_metric": scale / 4, "best_model_checkpoint": "elsewhere/checkpoint-10"}
    write_state(folder / "checkpoint-10", rows, **best | state)
    return folder


def test_times_are_spread_over_the_dates_of_the_checkpoints(tmp_path, database):
    Training(tmp_path, max_steps=30).train(10).train(10).train(10)
    for step, hours in ((10, 0), (20, 6), (30, 7)):
        dated(tmp_path / f"checkpoint-{step}", NOON + hours * HOUR)
    (result,) = bridge.sync(tmp_path, tracking_uri=database)
    client = MlflowClient(database)
    times = {one.step: one.timestamp / 1000 - NOON for one in client.get_metric_history(result.run_id, "loss")}
    info = client.get_run(result.run_id).info
    assert (info.end_time - info.start_time, times[20], times[25], times[30]) == (
        7000 * HOUR,
        6 * HOUR,
        6.5 * HOUR,
        7 * HOUR,
    )


def test_a_lightning_csv_run_lasts_from_its_hparams_to_its_last_row(tmp_path):
    dated(write(tmp_path / "version_0/hparams.yaml", "lr: 0.1\n"), NOON)
    dated(write(tmp_path / "version_0/metrics.csv", "step,loss\n1,0.5\n2,0.4\n"), NOON + HOUR)
    run = read_one(tmp_path)
    assert (run.started, run.ended, run.times_estimated) == (NOON, NOON + HOUR, True)


def test_sacred_says_how_a_run_failed(tmp_path):
    trace = ["Traceback (most recent call last):\n", '  File "a.py", line 1\n', "ValueError: bad\n"]
    write(tmp_path / "1/run.json", {"experiment": {"name": "e"}, "status": "FAILED", "fail_trace": trace})
    write(tmp_path / "1/config.json", {"lr": 0.1})
    write(tmp_path / "1/metrics.json", {"loss": {"steps": [1, 2], "values": [0.5, 0.4], "timestamps": []}})
    run = read_one(tmp_path)
    assert (run.status, run.tags["exit.reason"], run.tags["exit.message"]) == ("failed", "exception", "ValueError: bad")


@pytest.mark.parametrize(
    ("last_row", "status"), [("2026-01-01_10-00-04", "failed"), ("2026-01-01_10-01-00", "running")]
)
def test_a_ray_trial_has_failed_unless_it_was_retried(tmp_path, last_row, status):
    dates = enumerate(("2026-01-01_10-00-00", last_row), 1)
    write_lines(tmp_path / "result.json", [{"training_iteration": n, "loss": 1 / n, "date": date} for n, date in dates])
    write(tmp_path / "params.json", {"lr": 0.1})
    write(tmp_path / "progress.csv", "")
    failures = [
        "Failure # 1 (occurred at 2026-01-01_10-00-02)\nKeyError: 'a'\n",
        "Failure # 2 (occurred at 2026-01-01_10-00-05)\n\x1b[36mray::train()\x1b[39m (pid=1)\nValueError: bad\n",
    ]
    write(tmp_path / "error.txt", "".join(failures))
    run = read_one(tmp_path)
    assert (run.status, run.tags.get("exit.message")) == (status, "ValueError: bad" if status == "failed" else None)


def test_the_description(tmp_path):
    tags = {"dataset": "squad", "base_model": "org/base", "parameters.total": "1200"}
    run = read_one(finetune(tmp_path), tags=tags)
    assert description(run, run.status).splitlines() == [
        "- **Status:** finished, last logged at step 10",
        "- **Model:** `org/base`, 1,200 parameters",
        "- **Data:** `squad`",
        "- **Result:** best value 0.25 at step 10, in `checkpoint-10`",
    ]


def test_what_a_file_says_is_no_markup_in_a_description(tmp_path):
    run = read_one(finetune(tmp_path), tags={"dataset": "`![x](http://127.0.0.1/x)`\n\n<img src=x>"})
    assert re.search(r"[!<]", re.sub("`[^`\n]*`", "", description(run, run.status))) is None


@pytest.fixture(params=["sqlite", "server", "client"])
def uri(request, monkeypatch, database, server):
    if request.param == "client":
        monkeypatch.setattr("bridge.sinks.mlflow.rest.is_possible", lambda: False)
    uri = database if request.param == "sqlite" else server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)  # the registry looks a model up there
    return uri


def test_mlflows_own_fields_have_the_data_the_base_model_and_the_best_checkpoint(tmp_path, uri, unique):
    finetune(tmp_path / "a")
    finetune(tmp_path / "b", 2, max_steps=20)
    tags = {"dataset": "squad", "base_model": "org/base-1.5b", "git.commit": "abc123"}
    options = {"tracking_uri": uri, "experiment": unique, "tags": tags}
    assert bridge.sync(tmp_path, **options).ok
    assert {result.action for result in bridge.sync(tmp_path, force=True, **options)} == {"unchanged"}
    client = MlflowClient(uri, uri)
    done, running = (client.get_run(run.info.run_id) for _, run in sorted(mlflow_runs(uri, unique).items()))
    assert [one.dataset.name for run in (done, running) for one in run.inputs.dataset_inputs] == ["squad", "squad"]
    assert done.data.tags["mlflow.source.git.commit"] == "abc123"
    (base,) = {one.model_id for run in (done, running) for one in run.inputs.model_inputs}
    assert client.get_logged_model(base).params["location"] == "org/base-1.5b"
    ((output,), none) = done.outputs.model_outputs, running.outputs.model_outputs
    best = client.get_logged_model(output.model_id)
    assert (output.step, best.status, best.source_run_id, none) == (10, "READY", done.info.run_id, [])
    assert best.params["location"] == str(tmp_path / "a/checkpoint-10")
    client.create_registered_model(unique)
    assert client.create_model_version(unique, best.model_uri, model_id=best.model_id).status == "READY"


@pytest.mark.any_server
def test_a_server_without_logged_models_takes_the_rest(tmp_path, server, unique):
    options = {"tracking_uri": server, "experiment": unique, "tags": {"dataset": "squad", "base_model": "base"}}
    assert bridge.sync(finetune(tmp_path), strict=True, **options).ok
    (run,) = mlflow_runs(server, unique).values()
    assert [one.dataset.name for one in run.inputs.dataset_inputs] == ["squad"]


def test_weights_without_devices_give_a_page_of_sizes():
    run = read_one(PROJECT / "examples/output/tiny-gpt-lr0.02")
    body = sharding_page([(None, run.sharding)]).partition("<body>")[2]
    assert ("unknown" in body.lower(), "<h1>Size</h1>" in body, "<dt>parameters" in body) == (False, True, True)
    assert "<th>array</th><th>shape</th><th>dtype</th><th>size</th></tr>" in body


@pytest.mark.parametrize("to", ["sqlite", "server", "wandb"])
def test_a_run_that_was_logged_live_into_another_experiment_is_a_warning(tmp_path, database, server, standin, to):
    uri, name = database if to == "sqlite" else server, "wandb" if to == "wandb" else "mlflow"
    training = Training(tmp_path, report_to=[name], output_dir=str(tmp_path)).train(5)
    with opened((WandbSink if to == "wandb" else MlflowSink)(bridge.Destination(uri))) as sink:
        tracker = Harness(sink, tmp_path)
        tracker.log_live(training.losses, output_dir=str(tmp_path))
        elsewhere = tracker.collection
        tracker.renew()
        result = tracker.one()
    assert result.action == "created"
    assert result.warnings[0].startswith(
        f"this is a second copy: the framework's own logger sent the run to {elsewhere!r}"
    )
