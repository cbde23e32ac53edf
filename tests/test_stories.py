"""The same story gives the same runs, whichever format and layout holds it."""

import gzip
import json
import math
import os
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.adapters import registry
from tests.effort import effort
from tests.events import START, scalar, write_events
from tests.helpers import age, call, points, read_one, write
from tests.layouts import LAYOUTS as LAYOUTS_OF_PEOPLE
from tests.layouts import STEPS, events, table
from tests.stories import as_csv, as_events, as_json_lines, as_printed, falling, printed, timed

FORMATS = [as_csv, as_json_lines, as_printed, as_events]
LAYOUTS = {
    "one file": lambda jobs: {"train": [row for rows in jobs for row in rows]},
    "numbered files": lambda jobs: {f"train_{number}": rows for number, rows in enumerate(jobs)},
    "numbered folders": lambda jobs: {f"version_{number}/train": rows for number, rows in enumerate(jobs)},
}


def curves_of(top, files, encode, **options):
    for name, rows in files.items():
        os.utime(encode(top / "exp" / name, rows), (rows[-1][0],) * 2)
    runs = bridge.read(top, **options)
    assert runs.warnings == []
    return sorted([(step, round(value, 4)) for step, value in points(run, "loss")] for run in runs)


def tell(rng, events, pace):
    """Each job's rows, and the curves that are right where all jobs lie together."""
    jobs, curves = [], []
    for event in ["new training", *events]:
        if event == "new training":
            curves.append([])
        curve = curves[-1]
        del curve[len(curve) - (rng.randrange(2, 9) if event == "resume from a checkpoint" else 0) :]
        steps = [pace * (len(curve) + row + 1) for row in range(rng.randrange(20, 40))]
        new = [(step, round(2 * math.exp(-step / pace / 60) + rng.random() * 0.02, 4)) for step in steps]
        jobs.append([(int(START) + 5000 * len(jobs) + row, *point) for row, point in enumerate(new)])
        curve += new
    return jobs, sorted(curves)


@pytest.mark.slow
@settings(max_examples=effort(12, 300))
@given(
    seed=st.integers(0, 10**6),
    events=st.lists(st.sampled_from(["new training", "resume at the end", "resume from a checkpoint"]), max_size=3),
    pace=st.sampled_from([1, 10, 250]),
)
def test_a_random_story(tmp_path_factory, seed, events, pace):
    jobs, right = tell(random.Random(seed), events, pace)
    for layout, files_of in LAYOUTS.items():
        found = [curves_of(tmp_path_factory.mktemp("story"), files_of(jobs), encode) for encode in FORMATS]
        # A folder does not say which of several trainings it resumes.
        is_open = layout == "numbered folders" and "new training" in events[:-1]
        assert found == [found[0] if is_open else right] * len(FORMATS), layout


def lengths(curves):
    return sorted(map(len, curves))


@pytest.mark.parametrize("encode", FORMATS)
class TestInEachFormat:
    def test_steps_that_start_again_with_each_epoch_are_counted_on(self, tmp_path, encode):
        rows = timed([row % 30 for row in range(90)], falling(90))
        assert curves_of(tmp_path, {"train": rows}, encode) == [list(enumerate(falling(90)))]

    def test_a_training_that_starts_over_with_the_same_first_values(self, tmp_path, encode):
        again = falling(5) + falling(12, 1)[5:]
        rows = timed(range(300), falling(300)) + timed(range(12), again, 5000)
        assert lengths(curves_of(tmp_path, {"train": rows}, encode)) == [12, 300]

    @pytest.mark.parametrize("again", [20, 80])
    def test_a_requeue_that_repeats_its_values(self, tmp_path, encode, again):
        rows = timed(range(50), falling(50)) + timed(range(again), falling(again), 5000)
        assert lengths(curves_of(tmp_path, {"train": rows}, encode)) == [max(again, 50)]

    @pytest.mark.parametrize(
        ("layout", "right"), [("one file", [200]), ("numbered files", [200]), ("numbered folders", [100, 100])]
    )
    def test_a_gap(self, tmp_path, encode, layout, right):
        jobs = timed(range(1, 101), falling(100)), timed(range(151, 251), falling(250)[150:], 5000)
        assert lengths(curves_of(tmp_path, LAYOUTS[layout](jobs), encode)) == right

    def test_a_resume_from_the_step_at_which_an_earlier_training_ended(self, tmp_path, encode):
        rows = timed(range(30), falling(30)) + timed(range(40), falling(40, 1), 5000)
        rows += timed(range(30, 60), falling(60, 2)[30:], 9000)
        assert lengths(curves_of(tmp_path, {"train": rows}, encode)) == [30, 60]

    def test_a_sibling_whose_steps_only_happen_to_follow_on(self, tmp_path, encode):
        files = {"english/train": timed(range(1, 101), falling(100))}
        files["german/train"] = timed(range(101, 201), falling(100, 1, top=9), 5000)
        assert lengths(curves_of(tmp_path, files, encode)) == [100, 100]


@pytest.mark.parametrize("encode", [as_csv, as_json_lines, as_printed])
def test_two_jobs_that_append_to_one_file(tmp_path, encode):
    first, second = timed(range(1, 61), falling(60)), timed(range(1, 41), falling(40, 1, top=3), 20)
    assert lengths(curves_of(tmp_path, {"train": sorted(first + second, key=lambda row: row[0])}, encode)) == [40, 60]


@pytest.mark.parametrize("encode", [as_csv, as_events])
def test_a_step_that_wraps_at_32_bits(tmp_path, encode):
    steps = [row * 700_000_000 for row in range(12)]
    rows = timed([(step + 2**31) % 2**32 - 2**31 for step in steps], falling(12))
    assert curves_of(tmp_path, {"train": rows}, encode) == [list(zip(steps, falling(12), strict=True))]


def test_a_pattern_counts_on_through_epochs(tmp_path):
    rows = timed([row % 30 for row in range(90)], falling(90))
    pattern = r"step (?P<step>\d+) loss (?P<loss>\S+)"
    assert curves_of(tmp_path, {"train": rows}, as_printed, pattern=pattern) == [list(enumerate(falling(90)))]


class TestInOneEventFile:
    def test_a_key_by_epoch_keeps_its_steps_beside_a_count_of_batches(self, tmp_path):
        logged = [scalar("loss", row % 30, value, START + row) for row, value in enumerate(falling(90))]
        for epoch in (2, 1, 0):
            logged.insert(30 * epoch + 30, scalar("acc", epoch, epoch / 3, START + 30 * epoch + 29.5))
        write_events(tmp_path, logged)
        run = read_one(tmp_path)
        assert (run.metrics["loss"].steps.tolist(), run.metrics["acc"].steps.tolist()) == ([*range(90)], [0, 1, 2])

    @pytest.mark.parametrize(
        "steps",
        [
            [step + jitter for step in range(0, 300, 6) for jitter in (0, 1, 3, 1, 2, 3)],
            [step for epoch in range(4) for step in (*range(epoch * 50, epoch * 50 + 50), epoch)],
        ],
        ids=["workers that log out of order", "one key by batch and by epoch"],
    )
    def test_no_point_is_cut_without_a_resume(self, tmp_path, steps):
        values = [1 / (row + 1) for row in range(len(steps))]
        assert lengths(curves_of(tmp_path, {"train": timed(steps, values)}, as_events)) == [len(steps)]


@pytest.mark.parametrize("pace", [1, 3])
def test_two_trainings_that_started_seconds_apart_are_no_ranks(tmp_path, pace):
    second = [(int(START) + 7 + pace * row, row, value) for row, value in enumerate(falling(60, 1))]
    assert lengths(curves_of(tmp_path, {"a": timed(range(30), falling(30)), "b": second}, as_events)) == [30, 60]


def aged(path, seconds):
    os.utime(path, (START - seconds,) * 2)


class TestConsoleLogs:
    @pytest.mark.parametrize("endings", [(".2", ".1"), (".2026-01-30", ".2026-01-31"), ("-20260130", "-20260131")])
    def test_a_rotated_log_is_one_job(self, tmp_path, endings):
        for number, ending in enumerate([*endings, ""]):
            aged(write(tmp_path / f"train.log{ending}", printed(10 * number + 1, 10 * number + 11)), 0)
        run = read_one(tmp_path)
        assert run.metrics["loss"].steps.tolist() == list(range(1, 31))
        assert (run.path, run.tags.get("restarts")) == (str(tmp_path / "train.log"), None)

    def test_a_packed_part_is_read(self, tmp_path):
        write(tmp_path / "train.log", printed(20, 30))
        write(tmp_path / "train.log.1.gz", gzip.compress(printed(1, 20).encode()))
        assert read_one(tmp_path).metrics["loss"].steps.tolist() == list(range(1, 30))

    def test_two_logs_with_the_same_rows(self, tmp_path):
        write(tmp_path / "train_log.txt", printed(1, 20))
        write(tmp_path / "log.txt", printed(1, 20, "2026-04-25 01:00:32,744 - trainer - INFO - "))
        assert len(read_one(tmp_path).metrics["loss"]) == 19

    def test_a_log_and_a_history_with_other_values(self, tmp_path):
        write(tmp_path / "history.json", json.dumps({"train_loss": [3.1, 2.3, 2.1], "val_loss": [2.4, 2.2, 2.0]}))
        write(
            tmp_path / "log.txt",
            "".join(f"Epoch {n} | Train Loss: {7 / n:.3f} | Val Loss: {6 / n:.3f}\n" for n in (1, 2, 3)),
        )
        assert sorted(run.formats for run in bridge.read(tmp_path)) == [["console"], ["table"]]


class TestSettingsElsewhere:
    @pytest.mark.parametrize(("days_later", "params"), [(0.5, {"lr": 0.5}), (90, {})])
    def test_a_projects_config_that_was_edited_after_the_run(self, tmp_path, days_later, params):
        aged(table(tmp_path / "out/log.csv", STEPS, 1), days_later * 86400)
        write(tmp_path / "train.py", "pass\n")
        aged(write(tmp_path / "config.yaml", "lr: 0.5\n"), 0)
        assert read_one(tmp_path).params == params

    def test_one_of_hundreds_of_recipes_names_the_folder(self, tmp_path):
        for name in ("first", "second"):
            table(tmp_path / f"outputs/{name}/log.csv", STEPS, len(name))
        for number in range(210):
            output = "first" if number == 209 else f"none{number}"
            write(tmp_path / f"configs/r{number}.yaml", f"lr: {number}\noutput_dir: outputs/{output}\n")
        assert [run.params.get("lr") for run in bridge.read(tmp_path)] == [209, None]


@pytest.mark.parametrize(
    "case",
    ["no-step", "orbax-prefix", "step-wraps-int32", "mlruns-float-steps", "pix2pix-loss-log", "lerobot-rounded-steps"],
)
def test_a_reported_folder(shared, case):
    answer = json.loads((shared / "cases/more-reports/expected.json").read_text())[case]
    runs = bridge.read(shared / "cases/more-reports" / case)
    assert len(runs) == answer["runs"]
    for series in answer["series"]:
        key, right = series["key"], [[step, round(value, 6)] for step, value in series["points"]]
        found = [[[step, round(value, 6)] for step, value in points(run, key)] for run in runs]
        assert right in [one if series.get("exact") else one[: len(right)] for one in found]
    assert all(len(runs[0].metrics[key]) == length for key, length in answer.get("least", {}).items())


@pytest.mark.parametrize(("name", "runs"), [("policy_{}00", 1), ("seed_{}", 3)])
def test_orbax_steps_with_a_prefix(tmp_path, name, runs):
    for number in (1, 2, 3):
        write(
            tmp_path / name.format(number) / "_CHECKPOINT_METADATA", '{"commit_timestamp_nsecs": 1750000101000000000}'
        )
        write(tmp_path / name.format(number) / "metrics/metrics", json.dumps({"loss": 1 / number}))
        write(tmp_path / name.format(number) / "default/_sharding", "{}")
    assert len(bridge.read(tmp_path)) == runs


class TestWhatTheUserSays:
    def read(self, tmp_path, glob, run, **options):
        config = write(tmp_path / "runbridge.toml", f'[[path]]\nglob = "{glob}"\nrun = "{run}"\n')
        return bridge.read(tmp_path / "out", config=config, **options)

    def test_one(self, tmp_path):
        table(tmp_path / "out/stage_2/log.csv", STEPS, 2)
        events(tmp_path / "out/stage_10", STEPS, 3, "acc")
        write(tmp_path / "out/stage_11/train.log", printed(1, 9))
        table(tmp_path / "out/stage_3/log.csv", STEPS, 4)
        table(tmp_path / "out/other/log.csv", STEPS, 5)
        other, run = self.read(tmp_path, "stage_*", "one", explain=True)
        assert (other.name, run.path) == ("other", str(tmp_path / "out/stage_2"))
        assert (run.metrics["loss"].steps.tolist(), len(run.metrics["acc"])) == (list(range(10, 250, 10)), 12)
        assert list(run.joined_because.values()) == ['the table for `stage_*` says run = "one"'] * 4

    @pytest.mark.parametrize("glob", ["out/version_*", "out/*/log.csv"])
    def test_each(self, tmp_path, glob):
        for number, steps in enumerate([STEPS[:6], STEPS[6:]]):
            table(tmp_path / f"out/version_{number}/log.csv", steps, 1)
            write(tmp_path / f"out/version_{number}/config.yaml", "lr: 0.1\n")
        assert len(bridge.read(tmp_path / "out")) == 1
        assert [(len(run.metrics["loss"]), run.params) for run in self.read(tmp_path, glob, "each")] == [
            (6, {"lr": 0.1})
        ] * 2

    def test_a_change_of_mind_is_mended(self, tracker, tmp_path):
        table(tmp_path / "out/stage_1/log.csv", STEPS, 1)
        table(tmp_path / "out/stage_2/log.csv", range(500, 620, 10), 2)
        first, second = tracker.sync(tmp_path / "out")
        config = write(tmp_path.parent / f"{tmp_path.name}.toml", '[[path]]\nglob = "stage_*"\nrun = "one"\n')
        (whole,) = tracker.sync(tmp_path / "out", config=config)
        assert (whole.run_id, whole.points_sent) == (first.run_id, 12)
        assert tracker.run(second.run_id).tags["runbridge.superseded_by"] == first.run_id

    def test_another_word_is_refused(self, tmp_path):
        with pytest.raises(bridge.UsageError, match='number 1: `run` is "one" or "each"'):
            self.read(tmp_path, "*", "all")


def test_explain_says_why_each_file_was_joined(tmp_path, capsys):
    table(tmp_path / "results/mine.csv", STEPS[:6], 1, style=".3f")
    events(tmp_path / "runs/Jan01_12-00-00_node", STEPS[:6], 1)
    events(tmp_path / "runs/Jan01_12-00-00_node", STEPS[6:], 1, started=START + 1000)
    files = json.loads(call(capsys, "inspect", tmp_path, "--explain", "--json").out)["files"]
    whys = ["it has the run's measurements", "it has the same points", "it goes on in the same log"]
    assert [file["why"] for file in files] == whys
    assert "it goes on in the same log" in " ".join(call(capsys, "inspect", tmp_path, "--explain").out.split())


@pytest.mark.parametrize("layout", LAYOUTS_OF_PEOPLE)
@pytest.mark.slow
def test_no_file_is_parsed_whole_twice(tracker, tmp_path, monkeypatch, layout):
    parsed = Counter()
    for adapter in registry.installed().adapters.values():

        def read(file, read=adapter.read):
            parsed[file.path] += file.size == os.path.getsize(file.path)
            return read(file)

        monkeypatch.setattr(adapter, "read", read)
    layout(tmp_path / "job", 1)
    write(tmp_path / "slurm-1.out", printed(1, 30))
    write(tmp_path / "slurm-2.out", printed(30, 60))
    age(tmp_path)
    tracker.sync(jobs=1)
    assert set(parsed.values()) == {1}


class TestATableBesideEvents:
    def test_that_has_a_row_for_each_batch_but_counts_only_epochs(self, tmp_path):
        losses = [0.9173 / (1 + batch) + batch % 3 / 71 for batch in range(24)]
        write_events(tmp_path, [scalar("loss", 10 * batch, value) for batch, value in enumerate(losses)])
        write(tmp_path / "metrics.csv", "loss,epoch\n" + "".join(f"{one},{at // 8}\n" for at, one in enumerate(losses)))
        assert [step for step, _ in points(read_one(tmp_path), "loss")] == list(range(0, 240, 10))

    def test_that_counts_from_0_where_one_curve_agrees_by_chance(self, tmp_path):
        rows = [(epoch, 0.9173 / (1 + epoch), 0.25 if epoch == 9 else 0.5) for epoch in range(10)]
        write(tmp_path / "results.csv", "epoch,loss,recall\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
        logged = (
            (key, epoch + 1, value)
            for epoch, *values in rows
            for key, value in zip(("loss", "recall"), values, strict=True)
        )
        write_events(tmp_path, [scalar(*one) for one in logged])
        assert [step for step, _ in points(read_one(tmp_path), "loss")] == list(range(1, 11))

    def test_that_is_blank_is_no_failure(self, tmp_path):
        write_events(tmp_path / "version_1", [scalar("loss", 1, 0.5)])
        age(write(tmp_path / "version_0/metrics.csv", "\n").parent)
        assert (read_one(tmp_path).error, bridge.read(tmp_path).warnings) == (None, [])


def test_trainings_with_one_seed_that_only_begin_alike_stay_apart(tmp_path):
    for name, scale in (("dqn", 1), ("ddqn", 2)):
        rewards = [math.sin(episode) * 97.31 + episode * (scale if episode > 12 else 1) for episode in range(1, 200)]
        rows = [f"{episode},{reward}\n" for episode, reward in enumerate(rewards, 1)]
        write(tmp_path / f"logs/{name}.log", "episode,reward\n" + "".join(rows))
        write(tmp_path / f"metrics/{name}.csv", "episode,reward\n" + "".join(rows))
    assert [(len(run.metrics["reward"]), run.notes) for run in bridge.read(tmp_path)] == [(199, [])] * 2


def test_steps_that_begin_again_with_each_episode_are_counted_on(tmp_path):
    rows = [f"{episode},{step},{episode + step / 7}\n" for episode in (1, 2, 3) for step in range(1, 2 + episode)]
    write(tmp_path / "log.csv", "episode,step,reward\n" + "".join(rows))
    assert [step for step, _ in points(read_one(tmp_path), "reward")] == list(range(1, 10))
