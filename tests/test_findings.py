"""What runbridge says of a training: whether it diverged, whether it has ended, when it ran and what it cost."""

import json
import math
import os
import struct
import time

import pytest

import bridge
from tests import stores
from tests.consoles import banner, text
from tests.events import scalar, write_events
from tests.helpers import age, call, read_one, write, write_lines, write_state

NAN, INF, T = math.nan, math.inf, 1.7e9
MARCH_1 = 1772359205
SOUND = [0.9, 0.7, 0.6, 0.5]


def logged(folder, **columns):
    rows = [
        {"step": 10 * at} | dict(zip(columns, row, strict=True))
        for at, row in enumerate(zip(*columns.values(), strict=True), 1)
    ]
    age(write_lines(folder / "metrics.jsonl", rows).parent)
    return read_one(folder)


class TestHealth:
    @pytest.mark.parametrize(
        ("columns", "right"),
        [
            ({"loss": [*SOUND, NAN, NAN]}, ("loss", 50)),
            ({"loss": [*SOUND, INF]}, ("loss", 50)),
            ({"loss": [NAN, NAN]}, ("loss", 10)),
            ({"loss": [*SOUND, 0.3, 0, 0], "grad_norm": [*SOUND, NAN, NAN, NAN]}, ("grad_norm", 50)),
            ({"loss": [*SOUND, 0, 0], "eval_loss": [*SOUND, None, NAN]}, ("eval_loss", 50)),
            ({"loss": SOUND * 4, "grad_norm": SOUND + [INF] * 12}, ("grad_norm", 50)),
            ({"eval_loss": [*SOUND, NAN, NAN]}, ("eval_loss", 50)),
            ({"eval_loss": [NAN] * 4, "accuracy": SOUND}, None),
            ({"loss": [*SOUND, 0.4], "grad_norm": [*SOUND, INF]}, None),
            ({"loss": SOUND, "grad_norm": [INF] * 4}, None),
            ({"loss": [0.9, NAN, 0.6, 0.5]}, None),
            ({"loss": [0.9, NAN, 0.6, NAN, 0.5, NAN]}, None),
            ({"loss": SOUND, "eval_loss": [NAN] * 4, "aux_loss": [NAN] * 4}, None),
            ({"loss": [NAN] * 4, "reward": SOUND}, None),
            ({"loss": [*SOUND, 0, 0]}, None),
        ],
        ids=str,
    )
    def test_only_what_turns_non_finite_and_stays_so_has_diverged(self, tmp_path, columns, right):
        tags = logged(tmp_path, **columns).tags
        found = tags.get("health"), tags.get("health.metric"), tags.get("health.step")
        assert found == (("diverged", *right) if right else (None, None, None))

    def test_one_row_is_not_enough_while_it_runs(self, tmp_path):
        write_state(tmp_path, [{"step": 1, "loss": 0.5}, {"step": 2, "loss": NAN}], max_steps=9)
        assert "health" not in read_one(tmp_path).tags

    @pytest.fixture
    def sweep(self, tmp_path):
        rows = [
            {"step": step, "loss": 0.1 / step if step < 4 else 0.0, "grad_norm": 1.5 if step < 4 else NAN}
            for step in range(1, 7)
        ]
        for step in (2, 4, 6):
            write_state(tmp_path / f"bad/checkpoint-{step}", rows[:step], max_steps=6)
        write_state(tmp_path / "good", [{"step": step, "loss": 1 / step} for step in range(1, 7)])
        return tmp_path

    def test_it_ranks_last_and_no_later_value_is_its_best(self, sweep, capsys):
        good, bad = call(capsys, "inspect", sweep, "--sort", "loss", "--json").runs
        assert (good["name"], bad["metrics"]["loss"]["best_step"]) == ("good", 3)
        assert "diverged" in call(capsys, "inspect", sweep, "--table").out

    def test_the_tracker_says_where_and_forgets_it_after_a_resume(self, sweep, tracker):
        assert [(run.name, run.diverged_at) for run in tracker.call("status").diverged] == [("bad", 4)]
        run = tracker.run(tracker.one(sweep / "bad").run_id)
        assert (
            "diverged at step 4, where `grad_norm` stopped being finite; the last good checkpoint is `checkpoint-2`"
            in run.description
        )
        assert (run.tags["health"], run.summary.get("summary/best_loss")) == ("diverged", None)
        assert tracker.call("status").diverged == []

    def test_a_run_that_recovers_loses_the_tags(self, tracker, tmp_path):
        logged(tmp_path, loss=[*SOUND, NAN, NAN])
        run_id = tracker.one().run_id
        logged(tmp_path, loss=[*SOUND, NAN, NAN, 0.4])
        tracker.one()
        assert [key for key in tracker.run(run_id).tags if key.startswith("health")] == []
        tracker.assert_settled()

    def test_no_run_of_the_corpus_has(self, shared):
        runs = [run for part in ("corpus", "samples/runs") for run in bridge.read(shared / part)]
        assert len(runs) > 90
        assert [run.name for run in runs if run.divergence] == []


class TestTheEnd:
    RISING, LEVEL = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0.1, 0.5, 0.6, 0.6, 0.59, 0.58]

    def status(self, folder, settings, scores=RISING, counter="epoch", first=1, seconds=3600):
        rows = "".join(f"{at},{1 / (at + 1)},{score}\n" for at, score in enumerate(scores, first))
        write(folder / "metrics.csv", f"{counter},loss,val_acc\n{rows}")
        write(folder / "config.json", {"lr": 0.1, **settings})
        age(folder, seconds)
        return read_one(folder).status

    @pytest.mark.parametrize(
        ("settings", "more", "right"),
        [
            ({"epochs": 100}, {}, "running"),
            ({"epochs": 100}, {"seconds": 200_000}, "killed"),
            ({"trainer": {"max_epochs": 7}}, {}, "running"),
            ({"epochs": 100}, {"counter": "step"}, "running"),
            ({"max_steps": 100}, {"counter": "step"}, "running"),
            ({"epochs": 100, "patience": 10}, {"scores": LEVEL}, "running"),
            ({"epochs": 100}, {"scores": LEVEL, "seconds": 70}, "running"),
            ({"epochs": 6}, {}, "finished"),
            ({"epochs": 6}, {"first": 0}, "finished"),
            ({"epochs": 100, "patience": 3}, {"scores": LEVEL, "seconds": 70}, "finished"),
            ({"epochs": 100}, {"scores": LEVEL}, "finished"),
            ({"epochs": 100, "max_steps": 6}, {"counter": "step"}, "finished"),
            ({"epochs": 100, "num_epochs": 6}, {}, "finished"),
            ({"warmup_epochs": 100, "env": {"max_steps": 500}}, {"counter": "step"}, "finished"),
            ({"max_steps": 500}, {"counter": "episode"}, "finished"),
        ],
        ids=str,
    )
    def test_a_short_training_has_not_finished_unless_it_stopped_early(self, tmp_path, settings, more, right):
        assert self.status(tmp_path, settings, **more) == right

    @pytest.mark.parametrize(("name", "content"), [("train.py", ""), ("results.json", {"test_acc": 0.5})])
    def test_a_projects_config_proves_nothing_and_results_show_an_end(self, tmp_path, name, content):
        write(tmp_path / name, content)
        assert self.status(tmp_path, {"epochs": 100}) == "finished"

    def test_a_run_that_was_sent_as_finished_is_put_right(self, tracker, tmp_path):
        self.status(tmp_path, {}, seconds=200_000)
        run_id = tracker.one().run_id
        self.status(tmp_path, {"epochs": 100}, seconds=200_000)
        tracker.one()
        assert tracker.run(run_id).status == "killed"

    @pytest.mark.parametrize(
        ("line", "right"),
        [
            ("Epoch 3: early stopping", "finished"),
            ("Early stopping triggered at epoch 3", "finished"),
            ("EarlyStopping counter: 2 out of 5", "killed"),
            ("early_stopping = True", "killed"),
        ],
    )
    def test_a_printed_early_stop(self, tmp_path, line, right):
        write(tmp_path / "train.log", text((f"Epoch {n}/50 loss={1 / n:.3f}" for n in (1, 2, 3)), line))
        age(tmp_path, 200_000)
        assert read_one(tmp_path).status == right


class TestStatedTimes:
    def times(self, file, content, date=None):
        os.utime(write(file, content), (date or time.time() - 99,) * 2)
        run = read_one(file.parent)
        return run.started, run.ended, run.duration

    def table(self, hours=(10, 11, 12)):
        return "at,step,loss\n" + "".join(
            f"2026-03-01 {hour}:00:05,{at + 1},0.{9 - at}\n" for at, hour in enumerate(hours)
        )

    def test_a_copys_date_does_not_count(self, tmp_path):
        assert self.times(tmp_path / "log.csv", self.table()) == (MARCH_1, MARCH_1 + 7200, 7200)

    def test_a_files_own_date_gives_the_zone(self, tmp_path):
        assert self.times(tmp_path / "log.csv", self.table(), date=MARCH_1) == (MARCH_1 - 7200, MARCH_1, 7200)

    @pytest.mark.parametrize(("zone", "shift"), [("Z", 0), ("+02:00", -7200), (".123-0500", 18000)])
    def test_a_printed_zone(self, tmp_path, zone, shift):
        lines = text(f"2026-03-01T1{at}:00:05{zone} step {at + 1} loss=0.{8 - at}1" for at in range(3))
        assert self.times(tmp_path / "train.log", lines) == (MARCH_1 + shift, MARCH_1 + 7200 + shift, 7200)


def cost(run):
    return tuple(run.tags.get(f"compute.{name}") for name in ("active_seconds", "device_hours", "lost_seconds"))


class TestCost:
    JOBS = ((range(0, 101, 10), T, 1), (range(60, 201, 10), T + 5000, 1.01))
    """Each step takes 10 s. The first job's last five rows are trained again."""

    def rows(self, steps, start, scale):
        return [(step, start + 10 * (step - steps[0]), scale * 9 / (step + 9)) for step in steps]

    def test_a_resume_in_event_files(self, tmp_path):
        for job in self.JOBS:
            write_events(
                tmp_path, [scalar("loss", step, loss, at) for step, at, loss in self.rows(*job)], started=job[1]
            )
        assert cost(read_one(tmp_path)) == (2400, None, 500)

    def test_a_resume_within_a_table(self, tmp_path):
        rows = (f"{step},{at},{loss}" for job in self.JOBS for step, at, loss in self.rows(*job))
        write(tmp_path / "log.csv", text("step,timestamp,loss", rows))
        assert cost(read_one(tmp_path)) == (2400, None, 500)

    def test_a_resume_in_a_console_log(self, tmp_path):
        rows = (row for job in self.JOBS for row in self.rows(*job))
        lines = (f"{time.strftime('%F %T', time.gmtime(at))} step {step} loss={loss:.4f}" for step, at, loss in rows)
        age(write(tmp_path / "train.log", text(banner(gpus=1), lines)).parent)
        assert cost(read_one(tmp_path)) == (2400, 0.6667, 500)

    def test_a_long_silence_is_a_wait_and_what_follows_a_divergence_is_lost(self, tmp_path):
        times = [T, T + 60, T + 120, T + 90_000, T + 90_060, T + 90_120]
        assert cost(logged(tmp_path, timestamp=times, loss=[*SOUND, NAN, NAN])) == (240, None, 120)

    def test_a_files_date_is_no_evidence(self, tmp_path):
        assert cost(logged(tmp_path, loss=SOUND)) == (None, None, None)

    def test_a_record_counts_its_restart_and_not_the_wait(self, tmp_path, monkeypatch):
        clock = [T]
        monkeypatch.setattr(time, "time", lambda: clock[0])
        for steps, error in ((range(1, 7), KeyboardInterrupt), (range(5, 11), SystemExit)):
            with pytest.raises(error), bridge.record(tmp_path, to=None) as recorder:
                for step in steps:
                    clock[0] += 100
                    recorder.log({"loss": 1 / step}, step)
                raise error
            clock[0] += 900
        run = read_one(tmp_path)
        assert (run.tags["restarts"], run.tags["restarts.causes"], run.duration) == (1, "interrupted", 1200)
        assert cost(run) == (1200, 0.3333, 200)

    def test_the_table_shows_any_tag_and_ends_with_the_total(self, tmp_path, capsys):
        for name, hours in (("a", 3), ("b", 1)):
            rows = (f"2026-03-01 1{hours * at}:00:05 step {at + 1} loss=0.{hours}{8 - at}" for at in range(3))
            write(tmp_path / name / f"slurm-{hours}.out", text(banner(gpus=1), rows))
        out = call(capsys, "inspect", tmp_path, "--sort", "compute.device_hours", "--column", "slurm.job_id").out
        assert out.index("b/slurm") < out.index("a/slurm")
        assert "slurm.job_id" in out
        assert out.endswith("2 runs: 8 h 0 min, 8 device hours\n")


def write_weights(path, **shapes):
    header, size = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [size, size := size + 4 * math.prod(shape)]}
    write(path, struct.pack("<Q", len(head := json.dumps(header).encode())) + head + bytes(size))


def test_a_mask_is_no_parameter(tmp_path):
    write_weights(tmp_path / "model.safetensors", **{"wte.weight": [10, 4], "h.0.attn.bias": [1, 1, 16, 16]})
    assert read_one(tmp_path).tags["parameters.total"] == 40


def test_a_frozen_reference_is_no_second_set_of_weights(tmp_path):
    write_state(tmp_path / "checkpoint-1", [{"step": 1, "loss": 0.5}])
    for folder in ("checkpoint-1", "checkpoint-1/ref"):
        write_weights(tmp_path / folder / "adapter_model.safetensors", **{"q.lora_A.weight": [10, 4]})
    assert read_one(tmp_path).tags["sharding.bytes_weights"] == 160


def test_the_description_names_the_trainers_best_metric_in_full(tracker, tmp_path):
    rows = [{"step": 1, "loss": 0.5}, {"step": 1, "eval_loss": 0.75}]
    write_state(tmp_path, rows, best_metric=0.75, best_global_step=1)
    write(tmp_path / "args.json", {"metric_for_best_model": "loss"})
    assert "best `eval_loss` 0.75" in tracker.run(tracker.one().run_id).description


def test_the_machines_curves_keep_out_of_wandbs_own_section(tracker, tmp_path):
    stores.mlflow_run(tmp_path / "mlruns", 1, {"loss": SOUND, "system/cpu": [5, 6]})
    age(tmp_path)
    keys = tracker.run(tracker.one().run_id).metric_keys
    assert ("machine/cpu" in keys, "system/cpu" in keys) == (
        tracker.sink.limits.chart_names,
        not tracker.sink.limits.chart_names,
    )
    tracker.assert_settled()


def test_a_files_date_from_long_before_does_not_move_its_times(tmp_path):
    rows = "".join(f"2025-03-01 10:0{epoch}:00,{epoch},{1 / epoch}\n" for epoch in range(1, 6))
    os.utime(write(tmp_path / "train_log.csv", f"timestamp,epoch,loss\n{rows}"), (315532800, 315532800))
    assert read_one(tmp_path).started == pytest.approx(1740823260, abs=120)
