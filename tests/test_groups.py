"""Searches and multiruns that the files record, and their parent runs. The contract suite has `--group`."""

import pytest

import bridge
from bridge import NewRun
from bridge.syncing import groups
from bridge.testing import MemorySink
from bridge.testing.faults import FaultySink
from bridge.testing.harness import Harness
from tests.helpers import LIKE_MLFLOW, SECRET, losses, mlflow_runs, write, write_lines, write_state


def trainer_search(folder, trials=range(3), scale=1):
    for number in trials:
        rows = losses(range(1, 6), scale + number)
        write_state(folder / f"run-{number}" / "checkpoint-5", rows, trial_params={"lr": scale + number})
    return folder


def hydra_job(folder, number, subdir="${hydra.job.num}"):
    write(folder / ".hydra/config.yaml", f"lr: {folder.name}\n")
    write(folder / ".hydra/hydra.yaml", f"hydra:\n  job:\n    num: {number}\n  sweep:\n    subdir: {subdir}\n")


def group_names(path, **options):
    return [run.group and run.group.name for run in bridge.read(path, **options)]


@pytest.fixture
def parents(tmp_path):
    return Harness(MemorySink(LIKE_MLFLOW), tmp_path)


def test_a_trainers_search_is_a_group_and_a_plain_training_is_none(tmp_path):
    trainer_search(tmp_path / "bert")
    write_state(tmp_path / "plain", losses(range(1, 6), 9))
    assert group_names(tmp_path) == ["bert", "bert", "bert", None]


def test_a_hydra_multirun_is_a_group_however_deep_its_jobs_lie(tmp_path):
    hydra_job(tmp_path / "flat/0", 0)
    hydra_job(tmp_path / "nested/lr=1/seed=2", 0, "${hydra.job.override_dirname}/seed=${seed}")
    hydra_job(tmp_path / "single/job", "???")
    assert group_names(tmp_path) == ["flat", "nested", None]


def test_a_ray_tune_experiment_is_a_group(tmp_path):
    write(tmp_path / "tuning/experiment_state-2026.json", {})
    for name, scale in (("train_a1", 1), ("train_b2", 2)):
        write_lines(
            tmp_path / "tuning" / name / "result.json", [{"training_iteration": n, "loss": scale / n} for n in (1, 2)]
        )
        write(tmp_path / "tuning" / name / "params.json", {"lr": scale})
        write(tmp_path / "tuning" / name / "progress.csv", "")
    assert group_names(tmp_path) == ["tuning", "tuning"]


def test_a_groups_name_holds_no_secret(tmp_path):
    assert group_names(trainer_search(tmp_path / f"api_key={SECRET}", [0])) == ["api_key=[redacted]"]


def test_two_searches_of_one_name_stay_two(tracker):
    for scale, owner in enumerate(("ann", "ben"), 1):
        trainer_search(tracker.folder / owner / "bert", scale=10 * scale)
    assert len({tracker.run(result.run_id).group for result in tracker.sync()} - {None}) == 2


def test_trials_that_are_synced_one_by_one_or_after_a_move_share_their_group(tracker):
    folder = trainer_search(tracker.folder / "bert", [0, 1])
    for trial in sorted(folder.iterdir()):
        tracker.one(trial)
    folder = folder.rename(tracker.folder / "moved")
    tracker.sync()
    trainer_search(folder, [2])
    assert len({tracker.run(result.run_id).group for result in tracker.sync()}) == 1
    assert (len(tracker.runs()), len(tracker.parents()) <= 1) == (3, True)


def test_a_given_group_outranks_a_recorded_one_for_good(tracker):
    trainer_search(tracker.folder / "bert", [0])
    recorded = tracker.run(tracker.one().run_id).group
    given = tracker.run(tracker.one(group="mine").run_id).group
    assert given != recorded
    assert tracker.run(tracker.one(force=True).run_id).group == given


def test_a_dry_run_makes_no_parent_and_a_deleted_one_comes_back_only_for_a_new_trial(parents):
    trainer_search(parents.folder, [0])
    parents.sync(dry_run=True)
    assert parents.parents() == []
    parents.sync()
    parents.sink.delete(*parents.parents())
    assert (parents.actions(), parents.parents()) == (["unchanged"], [])
    trainer_search(parents.folder, [1])
    assert (parents.actions(), len(parents.parents())) == (["unchanged", "created"], 1)


def test_two_machines_that_make_a_parent_at_once_keep_one(parents, monkeypatch):
    trainer_search(parents.folder, [0])
    create, rivals = parents.sink.create, []

    def raced(collection, new):
        if not rivals:  # the other machine has looked, found none, and now makes its own
            rivals.append(create(collection, NewRun(new.key, new.name, 0, new.tags | {"runbridge.made_on": "x"}, "")))
        return create(collection, new)

    monkeypatch.setattr(parents.sink, "create", raced)
    monkeypatch.setattr(groups, "_MAKERS_SECONDS", 0)
    assert parents.run(parents.one().run_id).group == rivals[0].id
    assert [run.id for run in parents.parents()] == [rivals[0].id]


def test_an_unchanged_search_costs_one_listing(parents):
    trainer_search(parents.folder)
    parents.sync()
    parents.sync(through=(watched := FaultySink(parents.sink)))
    assert dict(watched.calls) == {"find_runs": 1}


def test_mlflow_nests_the_trials_under_a_finished_parent(tmp_path, database):
    assert bridge.sync(trainer_search(tmp_path / "bert"), tracking_uri=database).ok
    trials = mlflow_runs(database)
    parent = trials.pop("bert")
    assert [run.data.tags["mlflow.parentRunId"] for run in trials.values()] == [parent.info.run_id] * 3
    assert parent.info.status == "FINISHED"
    assert 0 <= max(run.info.end_time for run in trials.values()) - parent.info.end_time < 1000
