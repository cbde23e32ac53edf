"""Whole stories, beyond the single rows of the contract suite."""

import pytest

import bridge
from benchmarks import kills
from tests.effort import effort
from tests.helpers import (
    copy_fixture,
    mlflow_points,
    mlflow_runs,
)


@pytest.mark.parametrize("to", ["mlflow", "wandb"])
def test_killed_resumed_and_overwritten(tmp_path, database, standin, to):
    def sync(snapshot):
        copy_fixture(f"hf-resumed/{snapshot}", tmp_path / "output")
        report = bridge.sync(tmp_path, to, tracking_uri=database, stale_after="never")
        assert bridge.verify(tmp_path, to, tracking_uri=database, stale_after="never").ok
        return [(result.action, result.status, result.run_id) for result in report]

    ((*first, run_id),) = sync("1-killed")
    assert first == ["created", "running"]
    ((*second, mended_id),) = sync("2-resumed")
    assert (second, mended_id == run_id) == (["updated", "finished"], to == "mlflow")
    run_id = mended_id
    old, new = sync("3-overwritten")
    # The old run's name gains a suffix, since the folder now holds two.
    assert (old, new[:2]) == (("updated", "finished", run_id), ("created", "finished"))
    assert sync("1-killed") == [("unchanged", "running", run_id)]
    if to == "mlflow":
        run = next(run for run in mlflow_runs(database).values() if run.info.run_id == run_id)
        steps, tags = [step for step, _ in mlflow_points(database, run_id, "loss")], run.data.tags
        name = run.info.run_name
    else:
        run = next(run for run in standin.runs() if run["name"] == run_id)
        steps, tags = [row["train/global_step"] for row in run["history"] if "train/loss" in row], run["config"]
        name = run["displayName"]
    assert name.endswith("output (checkpoint-60)")
    assert sorted(steps) == list(range(5, 61, 5))
    assert (tags["runbridge.superseded_by"], tags["runbridge.status"]) == (new[2], "finished")


@pytest.mark.parametrize("tracker_name", kills.TRACKERS)
@pytest.mark.parametrize("mends", [pytest.param(False, marks=pytest.mark.long), True])
@pytest.mark.slow
def test_kills_and_overlapping_syncs(tmp_path, tracker_name, mends, request):
    if tracker_name == "server":
        request.getfixturevalue("postgres_uri")  # skips without PostgreSQL
    outcome = kills.exercise(tracker_name, tmp_path, kills=effort(2, 4), mends=mends)
    assert (outcome.kills, outcome.faults) == (effort(2, 4), 0), outcome
    assert min(outcome.points, outcome.images) > 0
