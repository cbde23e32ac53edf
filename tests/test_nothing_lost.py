"""Ways in which data could be lost, merged or doubled with exit status 0. Those about identity are in its own file."""

import errno
import json
import os
import pickle
import shutil
import sqlite3
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

import bridge
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.events import START, framed, scalar, write_events
from tests.helpers import (
    FIXTURES,
    LIKE_WANDB,
    PROJECT,
    age,
    call,
    copy_fixture,
    history,
    install_adapter,
    losses,
    mlflow_points,
    mlflow_runs,
    points,
    read_one,
    spawn,
    write,
    write_lines,
    write_state,
)


class Disk:
    """Fails the opening of the files with a name."""

    def __init__(self, monkeypatch):
        self.failing, self.error = None, None
        self._open = bridge.File.open
        monkeypatch.setattr(bridge.File, "open", lambda file: self.open(file))

    def open(self, file):
        if self.failing and self.failing in file.path:
            raise self.error
        return self._open(file)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


EIO = OSError(errno.EIO, "Input/output error")
DENIED = PermissionError(errno.EACCES, "Permission denied")


@pytest.mark.parametrize("error", [EIO, PermissionError("The provided token has expired."), ConnectionError("reset")])
def test_a_read_that_fails_once_fails_the_run_and_the_next_sync_sends_it(tracker, tmp_path, disk, error):
    write_events(tmp_path, [scalar("loss", step, 1 / step) for step in range(1, 11)])
    second = write_events(tmp_path, [scalar("loss", step, 1 / step) for step in range(11, 101)], START + 11)
    disk.failing, disk.error = second.name, error
    report = tracker.sync()
    assert not report.ok
    assert f"{second}: cannot be read" in report[0].error
    disk.failing = None
    assert tracker.one().points_sent == 100
    tracker.assert_settled()


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("hf-finished", "training_args.bin"),
        ("hf-finished", "model.safetensors"),
        ("orbax-mesh", "200/_CHECKPOINT_METADATA"),
        ("lightning/csv", "own.csv"),
    ],
)
@pytest.mark.slow
def test_an_io_error_on_any_file_is_a_failure_and_is_not_remembered(tracker, tmp_path, disk, case, name):
    write(copy_fixture(case, tmp_path / "run") / "version_0/own.csv", "step,loss\n1,2\n")
    disk.failing, disk.error = name, EIO
    assert "Input/output error" in str([result.error for result in tracker.sync()])
    disk.failing = None
    assert "created" in tracker.actions()
    tracker.assert_settled()


def test_a_file_that_cannot_be_looked_at_fails_its_run(tmp_path, monkeypatch):
    class Entry:
        def __init__(self, entry):
            self.name, self.is_dir, self.is_symlink = entry.name, entry.is_dir, entry.is_symlink

        def stat(self):
            raise EIO

    class Listing(list):
        __enter__, __exit__ = lambda self: self, lambda *_: None

    write_events(tmp_path, [scalar("loss", 1, 1.0)])
    write_state(tmp_path, losses([1]))
    scandir = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: Listing(Entry(e) if "events" in e.name else e for e in scandir(path))
    )
    assert "cannot be read (Input/output error)" in read_one(tmp_path).error


def test_a_folder_that_meets_an_io_error_fails_its_run(tmp_path, monkeypatch):
    def failing(path, scandir=os.scandir):
        if path.endswith("checkpoint-4"):
            raise EIO
        return scandir(path)

    Training(tmp_path).train(2).train(2)
    monkeypatch.setattr(os, "scandir", failing)
    assert "checkpoint-4: cannot be read (Input/output error)" in read_one(tmp_path).error


def test_private_weights_and_documents_are_warnings(tmp_path, disk):
    folder = copy_fixture("hf-finished", tmp_path / "run")
    write(folder / "private.json", {})
    disk.error = DENIED
    for disk.failing in ("model.safetensors", "private.json"):
        report = bridge.read(folder)
        assert (report.ok, len(report[0].metrics["loss"])) == (True, 12)
        assert "Permission denied" in report.losses[0]


@pytest.mark.parametrize(
    "name", ["sk-learn-baseline-experiment-0", "sk-learn-RandomForestClassifier-0", "sk-resnet50-cifar100-seed"]
)
def test_names_that_start_like_a_key_are_two_runs_with_their_names(tracker, tmp_path, name):
    names = [f"{name}{number}" for number in (1, 2)]
    for seed, name in enumerate(names):
        Training(tmp_path / name, seed).train(3)
        tracker.sync()
    runs = [tracker.run(run.id) for run in tracker.runs()]
    assert [(run.name, run.tags.get("runbridge.superseded_by")) for run in runs] == [(name, None) for name in names]
    (tmp_path / names[0]).rename(tmp_path / names[1] / "below")
    assert {result.run_id for result in tracker.sync()} == {run.id for run in runs}


def test_a_cut_number_waits_whatever_is_printed(tmp_path, capsys, to, database):
    """With `--keep-ids`, it might not be taken back."""
    for flags in ([], ["--quiet"], ["--json"]):
        folder = tmp_path / f"lab{len(str(flags))}"
        write(folder / "metrics.csv", f"step,loss\n1,{len(str(flags))}\n2,0.2")
        ran = call(capsys, "sync", folder, *to, "--keep-ids", *flags)
        assert ("waits for a later sync" in ran.err) is (flags != ["--quiet"])
        assert call(capsys, "verify", folder, *to, "--keep-ids").status == 0
        write(folder / "metrics.csv", f"step,loss\n1,{len(str(flags))}\n2,0.25\n")
        call(capsys, "sync", folder, *to, *flags)
        assert mlflow_points(database, mlflow_runs(database)[folder.name].info.run_id, "loss")[1:] == [(2, 0.25)]


def test_a_last_row_without_a_line_break_is_sent_once_the_file_is_at_rest(tracker, tmp_path, monkeypatch):
    write(tmp_path / "metrics.csv", "step,loss\n1,0.5\n2,0.25")
    assert tracker.one(keep_ids=True).points_sent == 1
    monkeypatch.setattr("bridge.parsing.files.SETTLE_SECONDS", 0)
    assert tracker.one(keep_ids=True).points_sent == 1


def test_a_row_that_ends_at_a_page_waits_through_a_long_pause(tracker, tmp_path):
    write(tmp_path / "metrics.csv", "step,loss\n1,0.5".ljust(4090) + "\n2,0.2")
    age(tmp_path, 3600)
    assert tracker.one().points_sent == 1
    age(tmp_path, 2 * 86400)
    assert tracker.one().points_sent == 1


@pytest.mark.parametrize("stray", [[3], [3, 4], [3, 200], [499]])
def test_a_quote_that_never_closes_costs_its_row(tmp_path, stray):
    rows = "".join(f"""{step},{1 / step},{'"' * (step in stray)}note\n""" for step in range(1, 500))
    run = read_one(write(tmp_path / "mine.csv", f"step,loss,note\n{rows}"))
    assert [step for step, _ in points(run, "loss")] == [step for step in range(1, 500) if step not in stray]
    problem = f"left out {len(stray)} row(s) with a quote that never closes, the first at line {stray[0] + 1}"
    assert run.warnings == [f"mine.csv: {problem}"]


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = "".join(f"{step},0.5\n" for step in range(2, 499))
    run = read_one(write(tmp_path / "mine.csv", f'step,loss,note\n1,0.9,"oops\n{rows}499,0.1,done"\n'))
    assert (len(run.metrics["loss"]), "the first at line 2" in run.warnings[0]) == (498, True)


def test_a_cut_step_at_the_end_of_a_row_is_no_restart(tmp_path):
    write(tmp_path / "mine.csv", "loss,step\n2.3,10\n2.1,20\n2.0,3")
    age(tmp_path)
    run = read_one(tmp_path)
    assert (points(run, "loss"), "cut short" in run.notes[0]) == ([(10, 2.3), (20, 2.1)], True)


def test_a_log_whose_start_is_zeroed_keeps_its_other_rows(tmp_path):
    path = write_lines(tmp_path / "metrics.jsonl", losses(range(1, 400)))
    run = read_one(write(path, bytes(40) + path.read_bytes()[40:]))
    assert (len(run.metrics["loss"]), "damaged line" in run.warnings[0]) == (397, True)


def test_a_tag_that_comes_later_takes_no_earlier_ones_name(tracker, tmp_path):
    tracker.sink.legal_key = lambda key: key.replace("@", "_")
    Training(tmp_path).train(1)
    for tags in ({"a_b": "first"}, {"a@b": "second"}):
        stored = tracker.run(tracker.one(tags=tags).run_id).tags
    assert sorted(value for key, value in stored.items() if key.startswith("a_b")) == ["first", "second"]


def test_a_quoted_cell_may_span_lines(tmp_path):
    run = read_one(
        write(tmp_path / "mine.csv", 'note,step,loss\n"one, ""two""\n1, 2, 3\n\nthree, four",1,0.5\nok,2,0.25\n')
    )
    assert (history(run), run.warnings) == ({"loss": [(1, 0.5), (2, 0.25)]}, [])


@pytest.mark.parametrize("key", ["损失", "准确率", "précision"])
def test_a_torn_character_costs_its_line(tracker, tmp_path, key):
    lines = [json.dumps({"step": n, "loss": 1 / n, key: n}, ensure_ascii=False).encode() + b"\n" for n in range(1, 6)]
    path = write(tmp_path / "log.jsonl", b"".join(lines[:2]))
    tracker.one()
    cut = next(index for index, byte in enumerate(lines[2]) if byte > 127) + 1
    write(path, b"".join([*lines[:2], lines[2][:cut] + b"\n", *lines[3:]]))
    result = tracker.one()
    assert (result.action, result.points_sent) == ("updated", 4)
    assert result.warnings == ["log.jsonl: left out 1 damaged line(s), the first at line 3"]
    assert tracker.run(result.run_id).metric_keys == {"loss", key}


def test_windows_1252_gives_its_numbers_and_names_what_it_cannot_spell(tmp_path):
    write(tmp_path / "metrics.csv", "step;loss;précision;note\n1;0,5;0,75;café\n".encode("cp1252"))
    write(tmp_path / "config.yaml", "lr: 1\nplace: café".encode("cp1252"))
    run = read_one(tmp_path)
    assert (history(run), run.params["lr"]) == ({"loss": [(1, 0.5)]}, 1)
    assert ["UTF-8" in warning for warning in run.warnings] == [True, True]


def test_a_file_name_that_is_not_utf_8_inside_json(tmp_path):
    write_state(tmp_path, losses([1]), best_model_checkpoint="C:\\udce9\\" + os.fsdecode(b"\xe9") + "\U0001f600")
    assert read_one(tmp_path).tags["best_checkpoint"] == "C:\\udce9\\\ufffd\U0001f600"


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        ("1,0.9,0.1\n2,0.8,0.2\n3,0.7,0.3\n43,0.71,0.31\n4,0.6,0.4\n5,0.5,0.5\n", [1, 2, 3, 4, 5]),
        ("1,0.9,0.1\n2,0.8,0.2\n3,0.7,0.3\n43,0.71,0.31\n", [1, 2, 3]),
        ("100,0.9,0.1\n200,0.8,0.2\n300,0.7,0.3\n40300,0.71,0.31\n400,0.6,0.4\n", [100, 200, 300, 400]),
        ("1.0,0.9,0.1\n2.0,0.8,0.2\n3.0,0.7,0.3\n45.0,0.71,0.31\n6.0,0.6,0.4\n", [1, 2, 3, 6]),
        ("1,0.9,\n2,0.8,0.2\n3,0.7,\n4,0.3,0.71,\n4,0.6,0.4\n", [1, 2, 3, 4]),
    ],
)
def test_a_killed_row_glued_to_a_resumed_one_invents_no_point(tmp_path, rows, steps):
    run = read_one(write(tmp_path / "mine.csv", f"step,loss,accuracy\n{rows}"))
    assert ([step for step, _ in points(run, "loss")], run.abandoned) == (steps, {})
    assert "the first at line 5" in run.warnings[0]


@pytest.mark.parametrize(
    "steps", [[1, 10, 100, 1000], [10, 11, 12, 18], [1, 2, 3, 43, 44], [8, 9, 100], [100, 100, 110]]
)
def test_uneven_steps_are_not_taken_for_glued_rows(tmp_path, steps):
    rows = "".join(f"{step},{index}\n" for index, step in enumerate(steps))
    run = read_one(write(tmp_path / "mine.csv", f"step,loss\n{rows}"))
    assert (run.metrics["loss"].steps.tolist(), run.warnings) == (steps, [])


@pytest.mark.parametrize("steps", [[0, 10, 0, 10, 20], [1, 20, 1, 20, 40], [100, 200, 350, 200, 350, 500]])
def test_a_plain_restart_is_not_taken_for_a_glued_row(tmp_path, steps):
    rows = "".join(f"{step},{index}\n" for index, step in enumerate(steps))
    runs = bridge.read(write(tmp_path / "mine.csv", f"step,loss\n{rows}"))
    read = [series for run in runs for series in (*run.metrics.values(), *run.abandoned.values())]
    assert (sum(map(len, read)), "run into" in str(runs.warnings)) == (len(steps), False)
    assert len(runs) == (2 if steps[0] == steps[2] else 1)


@pytest.mark.slow
@pytest.mark.parametrize("upgrade", ["its code", "its version"])
def test_an_upgraded_plugin_reads_the_folder_again(tmp_path, upgrade):
    site = tmp_path / "site"
    shutil.copytree(PROJECT / "examples/plugin/runbridge_example", site / "runbridge_example")
    write(site / "scale/__init__.py", "KEYS = ['loss']")
    module = site / "runbridge_example/adapter.py"
    write(
        module, "import scale\n" + module.read_text().replace("points.items()]", "points.items() if key in scale.KEYS]")
    )
    metadata = write(site / "example.dist-info/METADATA", "Name: example\nVersion: 1\n")
    groups = {
        "adapters": "steplog = runbridge_example.adapter:StepLog",
        "sinks": "folder = runbridge_example.sink:FolderSink",
    }
    write(metadata.with_name("entry_points.txt"), "".join(f"[runbridge.{a}]\n{b}\n" for a, b in groups.items()))
    write(tmp_path / "runs/a/train.steplog", "1 loss=0.5 accuracy=0.9\n")

    def sync():
        env = os.environ | {"PYTHONPATH": str(site)}
        return spawn("sync", tmp_path / "runs", "--to", "folder", "--json", env=env).runs[0]["action"]

    assert sync() == "created"
    if upgrade == "its code":
        write(module, module.read_text().replace(" if key in scale.KEYS", ""))
    else:
        write(site / "scale/__init__.py", "KEYS = ['loss', 'accuracy']")
        write(metadata, "Name: example\nVersion: 2\n")
    assert sync() == "updated"


def test_keys_that_differ_only_in_a_secret_stay_two(tmp_path):
    keys = {f"hf_{letter * 30}": number for number, letter in enumerate("ab")}
    write_lines(tmp_path / "metrics.jsonl", [{"step": 1, "loss": 5} | keys])
    write(tmp_path / "config.json", keys)
    run = read_one(tmp_path)
    assert run.params == {"[redacted]": 0, "[redacted]_": 1}
    assert history(run) == {"loss": [(1, 5)], "[redacted]": [(1, 0)], "[redacted]_": [(1, 1)]}


class TestADeletedRunWhereOnlyIdsTell:
    @pytest.fixture
    def tracker(self, tmp_path):
        tracker = Harness(MemorySink(LIKE_WANDB), tmp_path)
        self.training = Training(tmp_path / "a").train(3)
        self.run_id = tracker.one().run_id
        tracker.sink.delete(tracker.run(self.run_id))
        return tracker

    def test_a_new_built_in_reader_does_not_bring_it_back_even_without_a_cache(self, tracker, monkeypatch):
        class Options(bridge.Adapter):
            patterns = ("opt.ini",)

            def claim(self, file):
                return bridge.Claim(file.folder.path)

            def read(self, file):
                return bridge.Facts(format="ini", params={"momentum": 0.9}, series=[bridge.Series.of("lr", [0], [1])])

        install_adapter(monkeypatch, "ini", Options)
        write(self.training.folder / "opt.ini", "momentum = 0.9")
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"])
        assert (read_one(tracker.folder).params["momentum"], tracker.actions()) == (0.9, ["skipped"])

    def test_a_rerun_with_a_setting_that_ids_leave_out_is_sent(self, tracker):
        for drop_path in (0.1, 0.2):
            self.training.arguments |= {"drop_path": drop_path, "learning_rate": 0.5}
            self.training.save()
            result = tracker.one()
            assert result.action == "created"
            tracker.sink.delete(tracker.run(result.run_id))

    def test_a_wiped_tracker_gets_it_again(self, tracker):
        tracker.sink._runs.clear()
        result = tracker.one()
        assert (result.action, result.points_sent) == ("created", 6)
        tracker.assert_settled()


def test_since_says_what_it_left_out_and_no_page_advises_it_for_repeats(tmp_path, capsys):
    Training(tmp_path / "new").train(1)
    Training(tmp_path / "copied").train(1).fall_silent(3 * 86400)
    ran = call(capsys, "inspect", tmp_path, "--since", "2d", "--json")
    assert json.loads(ran.out)["ignored"] == [{"path": str(tmp_path / "copied"), "reason": "it is older than --since"}]
    pages = [*(PROJECT / "docs").glob("*.md"), *(PROJECT / "examples/scheduling").iterdir()]
    assert [page.name for page in pages if "--since 2d" in page.read_text()] == []


class TestOneFaultCostsLittle:
    def test_a_hole_in_an_event_file(self, tmp_path):
        path = write_events(tmp_path, [scalar("loss", step, 1.0) for step in range(1, 99)])
        data, at = path.read_bytes(), path.read_bytes().index(framed(scalar("loss", 4, 1.0)))
        write(path, data[:at] + bytes(40) + data[at + 40 :])
        run = read_one(tmp_path)
        assert run.metrics["loss"].steps.tolist() == [1, 2, 3, *range(5, 99)]
        assert run.warnings == [f"{path.name}: damaged header of an entry at byte {at}; read the intact events"]

    def test_a_torn_record_that_others_follow(self, tmp_path):
        path = write_events(tmp_path, [scalar("loss", 1, 1.0)])
        write(path, path.read_bytes() + framed(bytes(100_000))[:50] + framed(scalar("loss", 2, 1.0)))
        run = read_one(tmp_path)
        assert (len(run.metrics["loss"]), "torn record" in run.warnings[0]) == (2, True)

    def test_a_step_past_the_limit(self, tmp_path):
        write_events(tmp_path, [scalar("loss", step, 1.0, START) for step in (1, 1 << 60, 2)])
        rows = [{"step": step, "values": {"speed": 1}} for step in (1, 1 << 70, 2)]
        write(tmp_path / "runbridge.json", {"framework": "lightning", "started": START, "rows": rows})
        run = read_one(tmp_path)
        assert history(run) == {"loss": [(1, 1), (2, 1)], "speed": [(1, 1), (2, 1)]}
        assert ["past the limit" in warning for warning in run.warnings] == [True, True]

    @pytest.mark.parametrize("quote", ["", '"'])
    def test_a_very_long_cell(self, tmp_path, quote):
        run = read_one(write(tmp_path / "mine.csv", f"step,loss,note\n1,0.5,{quote}{'x' * 200_000}{quote}\n2,0.25,\n"))
        assert (history(run), run.warnings) == ({"loss": [(1, 0.5), (2, 0.25)]}, [])

    def test_a_cache_with_damaged_pages_is_rebuilt(self, tracker, tmp_path):
        for seed in range(12):
            Training(tmp_path / str(seed), seed).train(2)
        tracker.sync()
        path = Path(os.environ["RUNBRIDGE_CACHE_DIR"], "cache-1.sqlite")
        write(path, path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))
        assert set(tracker.actions()) == {"unchanged"}
        db = sqlite3.connect(path)
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM entries").fetchone()[0] >= 12
        db.close()

    def test_a_file_dated_next_year(self, tmp_path):
        Training(tmp_path).train(2).fall_silent(-365 * 86400)
        run = read_one(tmp_path)
        assert (run.started, run.ended, run.modified) == pytest.approx((time.time(),) * 3, abs=600)


@pytest.mark.parametrize("name", ["hparams.yaml", "training_args.bin"])
def test_numpy_scalars_are_numbers(tmp_path, name):
    given = {"lr": np.float64(0.001), "decay": np.float32(0.1), "layers": [np.int64(3)], "amp": np.bool_(True)}
    write_state(tmp_path, losses([1]))
    write(tmp_path / name, yaml.dump(given) if name.endswith("yaml") else pickle.dumps(given, protocol=2))
    assert read_one(tmp_path).params.items() >= {("lr", 0.001), ("decay", 0.1), ("amp", True)}
    assert read_one(tmp_path).params["layers"] == [3]


@pytest.mark.parametrize(("column", "unit"), [("time", 1), ("unix_time", 1), ("Time", 1000)])
def test_a_column_of_unix_times_gives_wall_times(tmp_path, column, unit):
    rows = "".join(f"{step},{1 / step},{(START + step) * unit},{step / 10}\n" for step in (1, 2))
    run = read_one(write(tmp_path / "mine.csv", f"step,loss,{column},step_time\n{rows}"))
    assert (list(run.metrics), run.metrics["loss"].times.tolist()) == (["loss", "step_time"], [START + 1, START + 2])


def test_durations_and_counts_are_no_wall_times(tmp_path):
    rows = [{"step": step, "loss": 1, "time": 1.5e9 * step, "tokens": START + step} for step in (1, 2, 3)]
    assert list(read_one(write_lines(tmp_path / "log.jsonl", rows)).metrics) == ["loss", "time", "tokens"]


def test_an_orbax_item_with_many_process_folders_keeps_its_shapes(tmp_path):
    folder = copy_fixture("orbax-mesh", tmp_path / "run")
    for number in range(1, 512):
        (folder / f"300/state/ocdbt.process_{number}").mkdir()
    run, clean = read_one(folder), read_one(FIXTURES / "orbax-mesh")
    assert (run.tags, run.notes) == (clean.tags, clean.notes)
