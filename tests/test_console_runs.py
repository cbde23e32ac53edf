"""Console logs among a run's other files, and across requeues."""

import pytest

import bridge
from tests.consoles import (
    CHILD_FAILED,
    OUT_OF_MEMORY,
    banner,
    cancelled,
    keras_epoch,
    loss,
    megatron_rows,
    megatron_start,
    text,
    titan_row,
    traceback,
    trainer_rows,
)
from tests.events import START, scalar, write_events
from tests.helpers import age, history, mlflow_points, mlflow_runs, points, read_one, spawn, write, write_state

JOBS = (range(1, 14), range(11, 23), range(21, 26))
"""Each goes on from a checkpoint at a multiple of 10."""


def append(path, content):
    write(path, (path.read_bytes().decode() if path.exists() else "") + content)


def steps_on(tracker, run_id, key="loss"):
    stored = tracker.sink.read_points(tracker.run(run_id), {key: ""})
    return sorted(stored[key].steps.tolist())


def own_rows(steps, scale=1.0):
    return [f"step {step} loss={loss(step, scale)}" for step in steps]


def events(steps, scale=1.0, delay=0):
    tags = {"lm loss": lambda step: loss(step, scale) + 1e-7, "grad-norm": lambda step: scale + 1 / (step + 2)}
    return [scalar(tag, step, value(step), START + delay + step) for step in steps for tag, value in tags.items()]


def requeued(folder, layout, drift):
    """Yields the status and the reason after each thing that happens. A resumed job's losses differ by `drift`."""
    for number, steps in enumerate(JOBS):
        job, scale = 77 + number * ("job" in layout), 1 + number * drift
        out = folder / f"slurm-{job}.out"
        err = out.with_suffix(".err") if "errors apart" in layout else out
        if layout == "emptied":
            write(out, "")
        start = [] if "home-made" in layout else banner() + megatron_start(save="/cluster/me/out/llama/checkpoints")
        append(out, text(start, (own_rows if "home-made" in layout else megatron_rows)(steps, scale)))
        if "events" in layout:
            write_events(folder / "out/llama/tensorboard", events(steps, scale, 1000 * number), START + 1000 * number)
        yield "running", None
        is_last = steps is JOBS[-1]
        append(
            err, text([*traceback(OUT_OF_MEMORY), *CHILD_FAILED] if is_last else cancelled(job=job, hour=11 + number))
        )
        yield ("failed", "out_of_memory") if is_last else ("killed", "preempted")


LAYOUTS = [
    "one file",
    "emptied",
    "a file for each job",
    "errors apart",
    "errors apart, for each job",
    "home-made",
    "home-made, for each job",
    "events",
    "events, and a file for each job",
]


@pytest.mark.parametrize("drift", [0, 0.01], ids=["deterministic", "not"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_a_job_that_is_preempted_twice_and_runs_out_of_memory_is_one_run(tmp_path, tracker, layout, drift):
    for status, reason in requeued(tmp_path, layout, drift):
        run = tracker.run(tracker.one().run_id)
        assert (run.status, run.tags.get("exit.reason")) == (status, reason)
        assert len(tracker.runs()) == 1
    assert run.tags["exit.message"] == OUT_OF_MEMORY
    key = "loss" if "home-made" in layout else "lm loss"
    assert steps_on(tracker, tracker.one(stale_after=0).run_id, key) == list(range(1, 26))
    if layout != "emptied":
        assert (str(run.tags["restarts"]), run.tags["restarts.causes"]) == ("2", "preempted,preempted")
        assert read_one(tmp_path).metrics[key].steps.tolist() == list(range(1, 26))
    tracker.assert_settled()


def test_a_requeued_job_on_both_trackers(tmp_path, database, standin):
    words = tmp_path, "--to", "mlflow", "--to", "wandb", "--tracking-uri", database
    for status, reason in requeued(tmp_path, "a file for each job", drift=0):
        assert spawn("sync", *words).status == 0
        (on_mlflow,), (on_wandb,) = mlflow_runs(database).values(), standin.runs()
        assert (on_mlflow.info.status, on_mlflow.data.tags.get("exit.reason")) == (status.upper(), reason)
        assert (on_wandb["config"]["runbridge.status"], on_wandb["config"].get("exit.reason")) == (status, reason)
    assert mlflow_points(database, on_mlflow.info.run_id, "lm loss") == [(step, loss(step)) for step in range(1, 26)]
    assert "2 restarts (preempted)" in on_mlflow.data.tags["mlflow.note.content"]
    assert spawn("verify", *words).status == 0


def test_a_job_that_dies_before_its_first_row_ends_the_training_that_it_names(tmp_path):
    write(tmp_path / "slurm-7.out", text(megatron_start(save="out/a"), megatron_rows(JOBS[0]), cancelled(job=7)))
    write(tmp_path / "slurm-8.out", text(megatron_start(save="out/b"), traceback("ValueError: another training's")))
    write(tmp_path / "slurm-9.out", text(megatron_start(save="out/a"), traceback(OUT_OF_MEMORY)))
    report = bridge.read(tmp_path)
    assert [(run.tags["exit.reason"], run.tags["slurm.job_id"]) for run in report] == [("out_of_memory", "9")]
    assert [one.path for one in report.ignored] == [str(tmp_path / "slurm-8.out")]


def test_two_trainings_that_are_requeued_in_turn_stay_two(tmp_path):
    for job, (name, steps) in enumerate([("a", JOBS[0]), ("b", JOBS[0]), ("a", JOBS[1]), ("b", JOBS[1])], 500):
        scale = {"a": 1, "b": 2}[name]
        write(tmp_path / f"slurm-{job}.out", text(megatron_start(save=f"out/{name}"), megatron_rows(steps, scale)))
    curves = [points(run, "lm loss") for run in bridge.read(tmp_path)]
    assert curves == [[(step, loss(step, scale)) for step in range(1, 23)] for scale in (1, 2)]


def test_a_requeue_before_the_first_checkpoint_is_the_same_training(tmp_path):
    write(tmp_path / "slurm-77.out", text(own_rows(range(1, 5)), cancelled(), own_rows(range(1, 9))))
    run = read_one(tmp_path)
    assert (run.metrics["loss"].steps.tolist(), run.tags["restarts"]) == (list(range(1, 9)), 1)


def test_trainings_with_the_same_values_in_one_log_stay_apart_on_the_tracker(tmp_path, tracker):
    for job, last in enumerate((5, 9, 3, 9)):
        append(tmp_path / "train.out", text(banner(), own_rows(range(1, last + 1)), cancelled(job=job, hour=11 + job)))
        assert tracker.actions().count("created") == 1
    assert sorted(len(steps_on(tracker, run.id)) for run in tracker.runs()) == [3, 5, 9, 9]
    tracker.assert_settled()


def test_each_ranks_file_and_a_copy_are_one_run(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"train_rank{rank}.log", text(own_rows(JOBS[0], 1 + rank), traceback("OSError") * rank))
    write(tmp_path / "slurm-5.out", text(banner(), own_rows(JOBS[0])))
    run = read_one(tmp_path)
    assert points(run, "loss") == [(step, loss(step)) for step in JOBS[0]]
    assert (run.status, run.hardware.gpu_count) == ("failed", 2)


def titan_events(folder, steps, scale=1.0):
    write_events(folder, [scalar("loss_metrics/global_avg_loss", step, loss(step, scale) + 2e-6) for step in steps])


@pytest.mark.parametrize(
    ("where", "first_words"),
    [
        ("runs/b/job.out", ""),
        ("runs/b/logs/job.out", ""),
        ("slurm-5.out", ""),
        ("slurm_logs/5.out", ""),
        ("slurm-5.out", "Logs will be saved at /cluster/me/runs/b/tb"),
    ],
)
def test_beside_better_files_a_log_adds_only_what_they_lack(tmp_path, where, first_words):
    for scale, name in enumerate("bac", 1):
        titan_events(tmp_path / f"runs/{name}/tb", range(1, 9), scale)
    before = history(read_one(tmp_path / "runs/b"))
    write(tmp_path / where, text(banner(), first_words, map(titan_row, range(2, 9, 2)), cancelled()))
    runs = {run.name: run for run in bridge.read(tmp_path)}
    assert [(name, run.status, run.hardware.gpu_count) for name, run in runs.items()] == [
        ("a", "finished", None),
        ("b", "killed", 2),
        ("c", "finished", None),
    ]
    assert (history(runs["b"]), runs["b"].tags["performance.mfu"]) == (before, 41)


@pytest.mark.parametrize(
    "words", ["+ python train.py --output_dir runs/b", "Saving model checkpoint to ./runs/b/checkpoint-4"]
)
def test_a_log_without_rows_joins_the_run_that_it_names(tmp_path, words):
    for name in "ab":
        write_state(tmp_path / f"runs/{name}/checkpoint-4", [{"step": 4, "loss": ord(name)}], max_steps=9)
    write(tmp_path / "slurm-5.out", text(banner(), words, cancelled("TIME LIMIT")))
    assert [run.tags.get("exit.reason") for run in bridge.read(tmp_path)] == [None, "time_limit"]


def test_a_printed_loss_may_be_a_mean(tmp_path):
    write_events(tmp_path / "tensorboard", events(range(1, 21)))
    means = {step: sum(map(loss, range(step - 4, step + 1))) / 5 for step in (5, 10, 15, 20)}
    write(
        tmp_path / "slurm-5.out",
        text(banner(), (f" iteration {n}/ 20 | lm loss: {mean:E} |" for n, mean in means.items())),
    )
    run = read_one(tmp_path)
    assert (len(run.metrics["lm loss"]), run.hardware.gpu_count) == (20, 2)


def test_another_trainings_log_in_the_folder_is_a_run_of_its_own(tmp_path):
    write_events(tmp_path / "tensorboard", events(JOBS[0]))
    write(tmp_path / "slurm-5.out", text(banner(), megatron_rows(JOBS[0], scale=3), traceback("OSError")))
    assert {run.formats[0]: run.status for run in bridge.read(tmp_path)} == {
        "megatron": "failed",
        "tensorboard": "finished",
    }


def test_an_earlier_jobs_log_does_not_say_how_the_training_ended(tmp_path):
    write_events(tmp_path / "tensorboard", events(range(1, 30)))
    write(tmp_path / "slurm-5.out", text(megatron_rows(JOBS[0]), cancelled()))
    write(tmp_path / "eval.log", text(traceback("OSError")))
    assert read_one(tmp_path).status == "finished"


def state_until(folder, last):
    rows = [{"step": n, "loss": loss(n) + 1e-6, "learning_rate": 5e-5, "epoch": n / 100} for n in range(2, last + 1, 2)]
    write_state(folder / f"checkpoint-{last}", rows, max_steps=50)


def test_a_log_gives_the_steps_after_the_last_checkpoint_and_each_arrives_once(tmp_path, tracker):
    for saved, printed in ((0, 6), (10, 14), (20, 20), (30, 36)):
        if saved:
            state_until(tmp_path / "out", saved)
        write(tmp_path / "slurm-5.out", trainer_rows(range(2, printed + 1, 2)))
        run_id = tracker.one().run_id
        assert [step for step, _ in tracker.points(run_id)] == list(range(2, printed + 1, 2))
        assert len(tracker.runs()) == 1
    assert points(read_one(tmp_path), "loss")[14:16] == [(30, loss(30) + 1e-6), (32, float(f"{loss(32):.4g}"))]
    tracker.assert_settled()


def test_rows_without_steps_take_those_of_the_trainers_state(tmp_path):
    state_until(tmp_path, 10)
    write(tmp_path / "train.out", text(f"{{'loss': {loss(n)}, 'epoch': {n / 100}}}" for n in range(2, 15, 2)))
    run = read_one(tmp_path)
    assert (run.metrics["loss"].steps.tolist(), run.notes) == (list(range(2, 15, 2)), [])


def test_keras_prints_epochs_from_1_and_saves_them_from_0(tmp_path):
    write(
        tmp_path / "history.csv",
        "epoch,loss,val_loss\n" + text(f"{n - 1},{loss(n)}1,{loss(n, 2)}1" for n in range(1, 6)),
    )
    write(tmp_path / "train.out", text(*(keras_epoch(epoch, 3) for epoch in range(1, 6))))
    assert read_one(tmp_path).metrics["loss"].steps.tolist() == [0, 1, 2, 3, 4]


def test_a_live_log_waits_for_an_event_file_that_lags(tmp_path, tracker):
    titan_events(tmp_path / "tb", range(1, 5))
    log = write(tmp_path / "run.log", text(map(titan_row, range(1, 8))))
    run_id, key = tracker.one().run_id, "loss_metrics/global_avg_loss"
    assert len(steps_on(tracker, run_id, key)) == 4
    append(log, text(cancelled()))
    assert (tracker.one().run_id, len(steps_on(tracker, run_id, key))) == (run_id, 7)
    tracker.assert_settled()


def test_a_run_that_began_as_a_log_goes_on_when_its_other_files_arrive(tmp_path, tracker):
    write(tmp_path / "slurm-5.out", text(map(titan_row, range(1, 8))))
    age(tmp_path)
    run_id = tracker.one().run_id
    titan_events(tmp_path / "outputs/tb/20260301-1000", range(1, 8))
    age(tmp_path)
    assert (tracker.one().run_id, len(tracker.runs())) == (run_id, 1)
    tracker.assert_settled()


def test_a_run_that_looked_finished_learns_why_it_stopped(tmp_path, tracker):
    log = write(tmp_path / "slurm-5.out", text(own_rows(JOBS[0])))
    age(tmp_path)
    assert tracker.run(tracker.one().run_id).status == "finished"
    append(log, text(cancelled("TIME LIMIT")))
    assert tracker.run(tracker.one().run_id).status == "killed"


def test_a_sync_at_the_end_of_a_job_script_finds_the_run_finished(tmp_path):
    write_events(tmp_path, events(JOBS[0]))
    write(tmp_path / "slurm-5.out", text(own_rows(JOBS[0])))
    assert read_one(tmp_path).status == "finished"


def test_the_scheduler_says_why_a_recorded_training_was_told_to_stop(tmp_path):
    rows = [{"step": step, "values": {"loss": loss(step)}} for step in JOBS[0]]
    record = {"framework": "loop", "started": START, "ended": START + 9, "step": 13, "rows": rows}
    write(tmp_path / "runbridge.json", record | {"exit": {"reason": "interrupted"}})
    write(tmp_path / "slurm-77.out", text(cancelled()))
    assert read_one(tmp_path).tags["exit.reason"] == "preempted"


def test_a_stray_line_about_a_loss_adds_no_curve_and_hides_no_end(tmp_path):
    write_events(tmp_path, events(JOBS[0]))
    write(tmp_path / "notes.log", text("step 7 aux_loss=0.123"))
    write(tmp_path / "slurm-77.out", text(cancelled()))
    run = read_one(tmp_path)
    assert (sorted(run.metrics), run.tags["exit.reason"]) == (["grad-norm", "lm loss"], "preempted")
