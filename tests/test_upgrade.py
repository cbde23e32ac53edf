"""An earlier release syncs, and today's code takes over. Every change must keep this green."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient

import bridge
from bridge.model.origin import run_key
from bridge.sinks.wandb import WandbSink
from bridge.testing.training import Training
from tests.helpers import (
    FIXTURES,
    PROJECT,
    copy_fixture,
    latest_values,
    mlflow_points,
    mlflow_runs,
    opened,
    spawn,
    write,
)

CASES = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir() and path.name != "hf-resumed")


class Trackers:
    """SQLite and the W&B stand-in, looked at without runbridge."""

    def __init__(self, database, standin):
        self.database, self.standin = database, standin
        self.arguments = "--to", "mlflow", "--to", "wandb", "--tracking-uri", database, "--json"

    def sizes(self):
        """For each live run, its number of points or rows."""
        sizes = {run["name"]: len(run["history"]) for run in self.standin.runs()}
        for run in mlflow_runs(self.database).values():
            run_id = run.info.run_id
            sizes[run_id] = sum(len(mlflow_points(self.database, run_id, key)) for key in latest_values(run))
        return sizes

    def delete(self, results):
        with opened(WandbSink(bridge.Destination())) as wandb:
            for result in results:
                if result["to"] == "mlflow":
                    MlflowClient(self.database).delete_run(result["run_id"])
                else:
                    wandb.delete(wandb.get_run("runbridge", result["run_id"]))


@pytest.fixture
def trackers(database, standin):
    return Trackers(database, standin)


def copy_all(folder):
    for case in CASES:
        copy_fixture(case, folder / case)
    copy_fixture("hf-resumed/1-killed", folder / "resumed")
    shutil.copytree(PROJECT / "examples/output", folder / "examples")


def ids(results):
    return {(result["path"], result["to"]): result["run_id"] for result in results}


def test_each_run_is_continued_and_nothing_is_doubled(tmp_path, real_release, trackers):
    assert real_release.python("-c", "import bridge; print(bridge.__file__)").out.startswith(str(real_release.package))
    copy_all(tmp_path)
    growing, moving = (Training(tmp_path / name, seed).train(5) for seed, name in enumerate(["growing", "moving"]))
    before = real_release.command("sync", tmp_path, *trackers.arguments)
    assert (before.status, {result["action"] for result in before.runs}) == (0, {"created"})
    sizes = trackers.sizes()

    # Release 1 left a NumPy array out of one run's size. The others only lack what later releases add.
    corrected = {"orbax-single"} if real_release.number == 1 else set()
    checked = spawn("verify", tmp_path, *trackers.arguments)
    additions = [r"summary summary/\S+: missing", r"tags missing: compute\."]
    if real_release.number == 1:  # the sharding page shows the sizes that these tags add
        additions += [
            r"tags missing: (parameters|performance|restarts|sharding)\b",
            "file sharding/report.html: changed",
        ]
    is_added = re.compile("|".join(additions)).match
    assert {result["name"] for result in checked.runs if not all(map(is_added, result["differences"]))} == corrected
    same = spawn("sync", tmp_path, *trackers.arguments)
    assert (same.status, ids(same.runs)) == (0, ids(before.runs))
    assert {result["points_sent"] for result in same.runs} == {0}
    assert trackers.sizes() == sizes

    growing.train(3)
    moving.move(tmp_path / "moved")
    copy_fixture("hf-resumed/2-resumed", tmp_path / "resumed")
    after = spawn("sync", tmp_path, *trackers.arguments)
    assert (after.status, {result["replaces"] or result["run_id"] for result in after.runs}) == (0, set(sizes))
    assert [result["points_taken_back"] > 0 for result in after.runs if "resumed" in result["path"]] == [True] * 2
    grown = {run_id for (path, _), run_id in ids(after.runs).items() if Path(path).name in ("growing", "resumed")}
    assert {run_id for run_id, size in trackers.sizes().items() if size != sizes.get(run_id)} == grown
    assert mlflow_points(trackers.database, ids(after.runs)[str(growing.folder), "mlflow"], "loss") == growing.losses
    assert spawn("verify", tmp_path, *trackers.arguments).status == 0

    (refused,) = real_release.command("sync", growing.folder, "--to", "mlflow", *trackers.arguments[4:]).runs
    assert "newer runbridge" in refused["error"]


@pytest.mark.long
def test_deleted_runs_stay_deleted(tmp_path, real_release, trackers):
    copy_all(tmp_path)
    before = real_release.command("sync", tmp_path, *trackers.arguments).runs
    trackers.delete(before)
    after = spawn("sync", tmp_path, *trackers.arguments)
    assert (after.status, [result["action"] for result in after.runs]) == (0, ["skipped"] * len(before))
    assert trackers.sizes() == {}


def test_the_released_plugin_works_unchanged(tmp_path, real_release):
    log = write(tmp_path / "runs/a/train.steplog", "1 loss=0.5\n2 loss=0.25\n")
    words = tmp_path / "runs", "--to", "folder", "--tracking-uri", tmp_path / "tracker", "--json"
    (before,) = real_release.command("sync", *words).runs
    write(log, log.read_text() + "3 loss=0.125\n")
    env = os.environ | {"PYTHONPATH": str(real_release.plugin)}
    (after,) = spawn("sync", *words, env=env).runs
    assert (after["action"], after["run_id"], after["points_sent"]) == ("updated", before["run_id"], 1)
    assert spawn("verify", *words, env=env).status == 0

    suite = shutil.copy(real_release.source / "examples/plugin/test_sink.py", tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", suite], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


IDS_IN_RELEASE_2 = """
import json, sys, bridge
from bridge.model.origin import run_key
print(json.dumps([run_key(run.path, run.origin, 0) for run in bridge.read(sys.argv[1:]) if not run.error]))
"""


def read_better_now(folder):
    """One run for each way in which today's reading differs from release 1's."""
    log = "step,loss\n1,0.5\n2,0.25\n"
    settings = {"numpy": {"lr": np.float64(0.1)}, "token": {"code": "git+https://token@host/x"}, "a6": {"drop_path": 1}}
    for number, (name, params) in enumerate(settings.items()):
        write(folder / name / "hparams.yaml", yaml.dump(params))
        write(folder / name / "metrics.csv", f"{log}3,{number}\n")
    write(folder / "clock/log.csv", "step,loss,time\n1,0.6,1700000001\n2,0.25,1700000002\n")
    write(folder / "header/log.csv", "step,loss,acc\n0,0.9,0\n1,0.7,0.1\nstep,acc,loss\n2,0.2,0.25\n3,0.3,0.125\n")
    write(folder / "quote/log.csv", 'step,loss,note\n1,0.85,\n2,0.7,"a\n1,2,3\nb"\n')
    write(folder / "stages/training_log.csv", "epoch,loss\n0,0.95\n1,0.55\n")
    write(folder / "stages/finetune_log.csv", "epoch,loss\n0,0.45\n1,0.35\n")
    write(folder / "glued/log.csv", "step,loss\n1,0.8\n2,0.7\n3,0.6\n43,0.61\n")


def test_runs_that_every_release_reads_alike_keep_their_ids(tmp_path, real_releases):
    """So one that was deleted on W&B before there was a ledger stays deleted, even without the cache."""
    for case in ("hf-finished", "hf-finished-v4", "lightning", "orbax-mesh", "hf-resumed/1-killed"):
        copy_fixture(case, tmp_path / case)
    shutil.copytree(PROJECT / "examples/output", tmp_path / "examples")
    released = json.loads(real_releases(2).python("-c", IDS_IN_RELEASE_2, tmp_path).out)
    assert [run_key(run.path, run.origin, 0) for run in bridge.read(tmp_path)] == released


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.slow
def test_runs_that_are_read_better_now_are_continued(tmp_path, release_1, tracker, moved):
    read_better_now(tmp_path / "before")
    before = {result["run_id"] for result in release_1.sync(tracker)}
    with open(tmp_path / "before/glued/log.csv", "a") as log:
        log.writelines(f"{step},{1 / step}\n" for step in range(4, 50))
    if moved:
        (tmp_path / "before").rename(tmp_path / "after")
    assert {
        result.name: result.action for result in tracker.sync() if (result.replaces or result.run_id) not in before
    } == {}
    tracker.assert_settled()


def test_a_run_whose_keys_release_1_garbled_is_continued(tmp_path, release_1, tracker):
    rows = "".join(f'{{"step": {step}, "训练 loss": {1 / step}}}\n' for step in (1, 2, 3, 4)).encode()
    write(tmp_path / "log.jsonl", rows[: rows.rindex("练".encode()) + 1] + b"\n")
    (before,) = release_1.sync(tracker)
    assert tracker.one().run_id == before["run_id"]
    tracker.assert_settled()


def test_runs_under_names_that_release_1_redacted_are_continued_and_renamed(tmp_path, release_1, tracker):
    names, before = [f"sk-learn-baseline-experiment-0{number}" for number in (1, 2)], []
    for seed, name in enumerate(names):
        before += release_1.sync(tracker, Training(tmp_path / name, seed).train(3).folder)
    assert [result.run_id for result in tracker.sync()] == [result["run_id"] for result in before]
    runs = [tracker.run(result["run_id"]) for result in before]
    assert [(run.name, run.tags.get("runbridge.superseded_by")) for run in runs] == [(name, None) for name in names]


def test_a_run_whose_path_release_1_did_not_redact_is_continued(tmp_path, release_1, tracker):
    training = Training(tmp_path / "lr=0.1,api_key=0a1b2c3d4e" / "run").train(2)
    (before,) = release_1.sync(tracker)
    training.train(2)
    after = tracker.one()
    assert (after.run_id, after.path) == (before["run_id"], f"{tmp_path}/lr=0.1,api_key=[redacted]/run")
    tracker.assert_settled()


def test_a_run_that_release_1_dated_next_year_gets_true_times_from_now_on(tmp_path, release_1, tracker):
    training = Training(tmp_path).train(2)
    training.fall_silent(-365 * 86400)
    (before,) = release_1.sync(tracker)
    training.train(2)
    tracker.one()
    (loss,) = tracker.sink.read_points(tracker.run(before["run_id"]), {tracker.name("loss"): ""}).values()
    assert loss.times[-1] == pytest.approx(time.time(), abs=600)


def test_a_secret_that_release_2_sent_is_named_and_a_word_that_it_masked_arrives(tmp_path, stored_release, tracker):
    key = "3f9a1c7e5b2d4086a9e1c3b5d7f90246813579bd"
    write(tmp_path / "log.csv", "step,loss\n1,0.5\n2,0.25\n")
    write(tmp_path / "config.yaml", f"lr: 0.1\nbatch_size: 8\ntoken: char\nwandb:\n  key: {key}\n")
    (before,) = stored_release(2).sync(tracker)
    after = tracker.one()
    assert after.run_id == before["run_id"]
    assert [warning.partition(";")[0] for warning in after.warnings] == [
        "the param token changed to char",
        "an earlier sync sent the secret in the param wandb.key",
    ]
    tracker.assert_settled()


def test_a_run_of_release_2_remembers_the_drops_that_it_is_given_once_more(tmp_path, stored_release, tracker):
    write(tmp_path / "log.csv", "step,loss,noise\n1,0.5,3\n2,0.25,4\n")
    (before,) = stored_release(2).sync(tracker, drop="noise")
    assert tracker.one(drop="noise").points_sent == 0
    write(tmp_path / "log.csv", "step,loss,noise\n1,0.5,3\n2,0.25,4\n3,0.125,5\n")
    assert tracker.one().points_sent == 1
    assert tracker.run(before["run_id"]).metric_keys == {"loss"}


@pytest.mark.long
def test_one_tree_of_other_peoples_runs_gives_the_same_runs_each_time(tmp_path, real_releases, shared, database):
    paths = [
        shared / name
        for name in ("corpus", "fixtures", "samples/runs", "cases/folders", "cases/reports", "cases/cluster")
    ]
    assert real_releases(1).command("sync", *paths, "--to", "mlflow", "--tracking-uri", database, "--json").runs
    outcomes = []
    for attempt in range(3):
        copy = shutil.copy(database.removeprefix("sqlite:///"), tmp_path / f"{attempt}.db")
        report = bridge.sync(paths, tracking_uri=f"sqlite:///{copy}", yes=True, jobs=8 - 3 * attempt)
        runs = MlflowClient(f"sqlite:///{copy}").search_runs(["1"])
        superseded = sorted(run.info.run_id for run in runs if "runbridge.superseded_by" in run.data.tags)
        outcomes.append((len(runs), superseded, sum(result.action == "created" for result in report)))
    assert outcomes == outcomes[:1] * 3
