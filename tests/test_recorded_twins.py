"""A training that is both in its output folder and in a tracker's store is one run."""

import itertools
import shutil

import pytest

import bridge
from bridge.model.own_tags import SUPERSEDED_TAG
from tests.helpers import PROJECT, age, history, points, read_one, write, write_state
from tests.stores import BEGAN, RECORDED, axis, curve, ending, mlflow_run, opening, rows, wandb_run

LOSSES = curve(12)


def table(folder, values, steps=None, digits=None):
    lines = (
        f"{step},{round(value, digits) if digits else value}\n"
        for step, value in zip(steps or itertools.count(), values, strict=False)
    )
    age(write(folder / "metrics.csv", "step,loss\n" + "".join(lines)).parent)


def living(tracker):
    return [run for run in tracker.runs() if SUPERSEDED_TAG not in run.tags]


def stored(tracker):
    (run,) = living(tracker)
    found = tracker.sink.read_points(run, dict.fromkeys(run.metric_keys, "step"))
    return {key: list(zip(one.steps.tolist(), one.values.tolist(), strict=True)) for key, one in found.items()}


def test_it_has_the_best_of_both():
    both, output, logged = (read_one(RECORDED / "hf-with-wandb" / part) for part in ("", "output", "wandb"))
    assert (both.path, history(both), both.sharding) == (output.path, history(output), output.sharding)
    assert both.params.keys() == output.params.keys() | logged.params.keys()
    assert (both.tags["recorded.id"], both.tags["software.wandb"], both.owner) == ("hftr0032", "0.32.0", "researcher")


@pytest.mark.parametrize("order", list(itertools.permutations(["", "output", "wandb"])), ids=str)
@pytest.mark.slow
def test_whichever_part_is_synced_first_there_is_one_run_with_each_point_once(tmp_path, tracker, order):
    shutil.copytree(RECORDED / "hf-with-wandb", tmp_path, dirs_exist_ok=True)
    results = [tracker.one(tmp_path / part) for part in order]
    assert [result.points_sent for result in results] == [29, 0, 0]
    assert len(tracker.runs()) == 1
    assert [warning for result in results for warning in result.warnings if "changed" in warning] == []
    tracker.one()
    for part in order:
        tracker.assert_settled(tmp_path / part)


@pytest.mark.parametrize("first", ["output", "wandb"])
@pytest.mark.parametrize("removed", ["output", "wandb"])
def test_a_run_stays_in_the_experiment_that_it_first_went_to(tmp_path, tracker, first, removed):
    ids = set()
    for part in sorted(["output", "wandb"], key=first.__ne__):
        shutil.copytree(RECORDED / "hf-with-wandb" / part, tmp_path / part)
        ids |= {result.url for result in bridge.sync(tmp_path, tracker.sink)}
    shutil.rmtree(tmp_path / removed)
    ids |= {result.url for result in bridge.sync(tmp_path, tracker.sink)}
    assert [url.split("/")[2] for url in ids] == ["runbridge" if first == "output" else "language"]


def test_the_run_that_release_1_sent_of_the_output_folder_goes_on(tmp_path, tracker, release_1):
    shutil.copytree(RECORDED / "hf-with-wandb", tmp_path, dirs_exist_ok=True)
    (before,) = release_1.sync(tracker)
    result = tracker.one()
    assert (result.action, result.run_id, result.points_sent) == ("updated", before["run_id"], 0)
    assert tracker.verify().ok


@pytest.mark.parametrize(
    "steps", [range(12), range(1, 13), range(10, 130, 10), [1, 2, 4, 8, 9, 20, 22, 30, 31, 50, 51, 70]], ids=str
)
@pytest.mark.parametrize("digits", [None, 4])
@pytest.mark.parametrize("first", ["folder", "tracker"])
@pytest.mark.slow
def test_a_log_that_counts_or_rounds_otherwise_doubles_no_point(tmp_path, tracker, steps, digits, first):
    writers = {
        "folder": lambda length: table(tmp_path / "out", LOSSES[:length], steps, digits),
        "tracker": lambda length: wandb_run(tmp_path, [opening(), *rows(LOSSES[:length])]),
    }
    other = "tracker" if first == "folder" else "folder"
    for name, length in ((first, 4), (other, 6), (first, 9), (other, 12), (first, 12)):
        writers[name](length)
        tracker.one()
    (found,) = stored(tracker).values()
    assert [step for step, _ in found] == list(steps if first == "folder" else range(12))
    assert [value for _, value in found] == pytest.approx(LOSSES, abs=1e-4)
    tracker.assert_settled()
    assert tracker.one(tmp_path / "wandb").points_sent == 0
    assert len(tracker.runs()) == 1


def test_the_tracker_adds_its_other_curves_its_times_and_its_end(tmp_path):
    table(tmp_path / "out", LOSSES[:8], range(1, 9))
    wandb_run(
        tmp_path,
        [opening(display_name="wide"), *rows([{"train_loss": one, "acc": 1 - one / 2} for one in LOSSES]), ending(1)],
    )
    run = read_one(tmp_path)
    assert (run.name, run.status, run.times_estimated) == ("wide", "failed", False)
    assert history(run) == {
        "loss": list(enumerate(LOSSES, 1)),
        "acc": [(at, 1 - one / 2) for at, one in enumerate(LOSSES, 1)],
    }
    assert run.metrics["loss"].times.tolist() == [BEGAN + 1 + at for at in range(12)]


def test_a_console_log_and_an_mlflow_run(tmp_path):
    values = curve(100)
    printed = "".join(f"step {step} loss={values[step]:.4f} lr=0.001\n" for step in range(0, 100, 10))
    age(write(tmp_path / "slurm-7.out", printed).parent)
    mlflow_run(tmp_path / "mlruns", 1, {"loss": values}, {"lr": "0.001"})
    run = read_one(tmp_path)
    assert [value for _, value in points(run, "loss")] == pytest.approx(values, abs=1e-4)
    assert (run.name, run.tags["slurm.job_id"], run.params) == ("run-1", "7", {"lr": "0.001"})


def test_a_resume_with_a_new_id_is_the_same_run(tmp_path, tracker):
    state = [{"step": 10 * at, "loss": value} for at, value in enumerate(LOSSES, 1)]
    for run_id, began, part in (("aaaa1111", BEGAN, state[:8]), ("bbbb2222", BEGAN + 10**6, state[6:])):
        logged = rows([{"train/loss": one["loss"], "train/global_step": one["step"]} for one in part], began)
        wandb_run(
            tmp_path,
            [opening(run_id, began=began, config={"output_dir": "./out"}), axis("*", "train/global_step"), *logged],
            run_id,
        )
    assert tracker.actions() == ["created", "created"]
    write_state(tmp_path / "out", state)
    assert tracker.one().action == "updated"
    assert [len(found) for found in stored(tracker).values()] == [12]
    tracker.assert_settled()


def test_of_trainings_with_one_seed_the_folder_has_the_last_and_the_others_stay(tmp_path, tracker):
    table(tmp_path / "out", LOSSES)
    for number, run_id in enumerate(("aaaa1111", "bbbb2222", "cccc3333")):
        began = BEGAN + 1000 * number
        wandb_run(tmp_path, [opening(run_id, began=began), *rows(LOSSES, began), ending()], run_id)
        results = tracker.sync()
        assert [result.path for result in results].count(str(tmp_path / "out")) == 1
        assert len(living(tracker)) == len(tracker.runs()) == len(results) == number + 1
    assert bridge.read(tmp_path)[0].tags["recorded.id"] == "cccc3333"
    tracker.assert_settled()


def test_trainings_that_only_begin_alike_or_name_one_folder_stay_apart(tmp_path, tracker):
    table(tmp_path / "out", curve(40))
    for run_id, values in (("aaaa1111", curve(7) + curve(40, 1.1)[7:]), ("bbbb2222", curve(40, 2))):
        wandb_run(tmp_path, [opening(run_id, config={"output_dir": "out"}), *rows(values)], run_id)
    assert tracker.actions() == ["created"] * 3
    tracker.assert_settled()


def test_each_run_of_a_sweep_with_one_seed_finds_its_own_folder(tmp_path):
    for number in range(4):
        table(tmp_path / f"trial{number}", LOSSES)
        wandb_run(
            tmp_path, [opening(f"id{number}", config={"save_dir": f"trial{number}"}), *rows(LOSSES)], f"id{number}"
        )
    assert [(run.path[-6:], run.tags["recorded.id"]) for run in bridge.read(tmp_path)] == [
        (f"trial{n}", f"id{n}") for n in range(4)
    ]


@pytest.mark.parametrize("runs", [1, 2])
def test_a_model_without_a_log_goes_to_the_only_run_that_names_it(tmp_path, runs):
    (tmp_path / "model").mkdir()
    shutil.copy(RECORDED / "hf-with-wandb/output/checkpoint-20/model.safetensors", tmp_path / "model")
    for number in range(runs):
        wandb_run(
            tmp_path, [opening(f"id{number}", config={"out_dir": "model"}), *rows(curve(9, number + 1))], f"id{number}"
        )
    kinds = [(bool(run.sharding), bool(run.history)) for run in bridge.read(tmp_path)]
    assert kinds == ([(True, True)] if runs == 1 else [(True, False), (False, True), (False, True)])


def test_checkpoints_in_a_folder_that_is_named_after_the_runs_id(tmp_path):
    saved = PROJECT / "tests/cluster/lightning-ckpt/lightning_logs/version_0/checkpoints"
    for number, run_id in enumerate(("aaaa1111", "bbbb2222"), 1):
        shutil.copytree(saved, tmp_path / "vision" / run_id / "checkpoints")
        wandb_run(tmp_path, [opening(run_id), *rows(curve(9, number))], run_id)
    write(tmp_path / "wandb/debug.log", "".join(f"step {step} loss={1 / step}\n" for step in range(1, 40)))
    runs = [
        (run.path[-8:], run.tags["recorded.id"], bool(run.sharding and run.history)) for run in bridge.read(tmp_path)
    ]
    assert runs == [("aaaa1111", "aaaa1111", True), ("bbbb2222", "bbbb2222", True)]


def test_a_damaged_output_folder_does_not_hold_the_recorded_run_back(tmp_path):
    write(tmp_path / "model/model.safetensors", "damaged")
    age(tmp_path)
    wandb_run(tmp_path, [opening(config={"out_dir": "model"}), *rows(LOSSES)])
    assert [(bool(run.error), len(run.history)) for run in bridge.read(tmp_path)] == [(True, 0), (False, 1)]


def test_a_training_that_logged_to_both_trackers_is_one_run_that_stays_where_it_is(tmp_path, tracker):
    table(tmp_path / "out", LOSSES)
    mlflow_run(tmp_path / "mlruns", 1, {"loss": LOSSES}, experiment="first")
    (first,) = bridge.sync(tmp_path, tracker.sink)
    wandb_run(tmp_path, [opening(project="second", began=BEGAN + 5), *rows(LOSSES), ending()])
    (later,) = bridge.sync(tmp_path, tracker.sink)
    assert (later.url, later.points_sent) == (f"memory://first/{first.run_id}", 0)
