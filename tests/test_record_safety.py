"""The recorder in any job: beside other processes, under any launcher, on a bad disk, and for a long time."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import bridge
from bridge.formats import record_rows
from tests.helpers import PROJECT, age, history, points, read_one, write

LOGGED = [(step, 1 / step) for step in range(1, 6)]


def python(code, **env):
    command = [sys.executable, "-c", f"import bridge, os, signal, sys, time\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def record(folder, steps, scale=1.0, **options):
    with bridge.record(folder, None, **options) as recorder:
        for step in steps:
            recorder.log({"loss": scale / step}, step)


NATIVE = "import faulthandler; faulthandler.register(signal.SIGTERM, chain=False)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "within"),
    [(NATIVE, "pass"), (f"signal.signal(15, lambda *_: sys.exit(3)); {NATIVE}", "pass"), ("", NATIVE)],
    ids=["before", "over one of Python's", "within"],
)
def test_a_native_handler_keeps_sigterm(before, within):
    """`faulthandler` is one: it prints the stack, and the process goes on."""
    done = python(
        f"{before}\nwith bridge.record('out', None) as recorder:\n"
        f"    {within}; recorder.log({{'loss': 1}}); signal.raise_signal(15)\n"
        "signal.raise_signal(15)"
    )
    assert (done.returncode, done.stderr.count("Current thread")) == (0, 2), done.stderr
    assert read_one("out").status == "finished"


@pytest.mark.slow
def test_a_forked_child_adds_its_rows_and_ends_nothing():
    done = python("""
with bridge.record("out", None) as recorder:
    for step in range(1, 6):
        recorder.log({"loss": 1 / step}, step)
        if step == 2:
            parent_is_gone, alive = os.pipe()
            if os.fork() == 0:
                os.close(alive)
                os.read(parent_is_gone, 1)
                recorder.log({"val_loss": 0.3}, 5)
                recorder.saved("stale", best=True)
                sys.exit(1)
""")
    run = read_one("out")
    assert (done.returncode, done.stderr, run.status, run.best_checkpoint) == (0, "", "finished", None)
    assert history(run) == {"loss": LOGGED, "val_loss": [(5, 0.3)]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("", 0, "finished"),
        ("recorder.close()", 0, "finished"),
        ("1 / 0", 1, "failed"),
        ("os.kill(os.getpid(), 9)", -9, "running"),
    ],
)
def test_without_with_every_row_is_recorded_even_after_a_kill(ending, code, status):
    done = python(
        f"recorder = bridge.record('out', None)\nfor n in range(1, 6): recorder.log({{'loss': 1 / n}}, n)\n{ending}"
    )
    run = read_one("out")
    assert (done.returncode, run.status, points(run, "loss")) == (code, status, LOGGED)


def test_a_step_among_the_values_is_the_step(tmp_path):
    with bridge.record(tmp_path, None) as recorder:
        for values, step in (({"step": 100, "loss": 3}, None), ({"loss": 2}, None), ({"step": 1, "loss": 1}, 300)):
            recorder.log(values, step)
    assert history(read_one(tmp_path)) == {"loss": [(100, 3), (101, 2), (300, 1)]}


@pytest.mark.parametrize("variable", ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"])
def test_only_the_first_task_records_and_another_says_where_nobody_did(tmp_path, monkeypatch, caplog, variable):
    monkeypatch.setenv("SLURM_PROCID", "0")  # as in a batch script that calls mpirun
    monkeypatch.setenv(variable, "1")
    record(tmp_path, [1])
    assert list(tmp_path.iterdir()) == []
    assert "as this process has rank 1" in caplog.text
    monkeypatch.setenv(variable, "0")
    record(tmp_path, [1])
    assert points(read_one(tmp_path), "loss") == [(1, 1)]


def test_two_live_trainings_never_share_a_record(tmp_path, caplog):
    with bridge.record(tmp_path, None, {"lr": 1}) as first:
        first.log({"loss": 1}, 1)
        record(tmp_path, range(2, 5), scale=2, params={"lr": 2})
        first.log({"loss": 0.5}, 2)
    assert f"this one uses {tmp_path}/job-2" in caplog.text
    assert [(run.params["lr"], len(run.metrics["loss"])) for run in bridge.read(tmp_path)] == [(1, 2), (2, 3)]


def test_nor_where_the_file_system_has_no_locks(tmp_path, monkeypatch):
    def no_locks(handle, operation, flock=fcntl.flock):
        if os.readlink(f"/proc/self/fd/{handle}").startswith(str(tmp_path)):
            raise OSError(errno.ENOSYS, "not implemented")
        flock(handle, operation)

    monkeypatch.setattr("fcntl.flock", no_locks)
    with bridge.record(tmp_path, None, {"lr": 1}) as first:
        first.log({"loss": 1}, 1)
        record(tmp_path, range(1, 4), scale=2, params={"lr": 2})
        first.log({"loss": 0.5}, 2)
    found = sorted((run.params["lr"], len(run.metrics["loss"]), run.status) for run in bridge.read(tmp_path))
    assert found == [(1, 2, "finished"), (2, 3, "finished")]


def test_a_full_disk_is_said_once_and_its_rows_follow(tmp_path, monkeypatch, caplog):
    def full(handle, data, write=os.write):
        if len(data) % 2 == 0 or len(data) < 9:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(handle, data[:7])

    with bridge.record(tmp_path, None) as recorder, monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        for step, loss in LOGGED:
            recorder.log({"loss": loss}, step)
    run = read_one(tmp_path)
    assert (points(run, "loss"), run.warnings, caplog.text.count("No space left")) == (LOGGED, [], 1)


def test_a_training_that_empties_its_folder_loses_no_row(tmp_path):
    with bridge.record(tmp_path / "out", None) as recorder:
        for step, loss in LOGGED:
            recorder.log({"loss": loss}, step)
            if step == 2:
                shutil.rmtree(tmp_path / "out")
    assert points(read_one(tmp_path), "loss") == LOGGED


def test_no_mistake_in_what_it_is_given_makes_the_training_raise(tmp_path, caplog):
    write(Path("runbridge.toml"), "dorp = 'x'")
    with bridge.record(tmp_path, params=[1, 2]) as recorder:
        for values in (None, None, {"loss": 1}, {"step": "last"}):
            recorder.log(values)
    Path("runbridge.toml").unlink()
    assert points(read_one(tmp_path), "loss") == [(0, 1)]
    said = [one.getMessage() for one in caplog.records]
    causes = "not list", "did you mean `drop`", "NoneType", "'last'"
    assert [cause for cause in causes if cause not in " ".join(said)] == []
    assert len(said) == 4
    assert not Path("mlflow.db").exists()


def test_a_url_is_recorded_on_the_local_disk(caplog):
    record("s3://bucket/runs/a", [1])
    assert [path.name for path in Path().iterdir()] == ["runbridge-records"]
    assert read_one("runbridge-records/bucket/runs/a").status == "finished"
    assert "s3://bucket/runs/a is no local folder" in caplog.text


def test_a_secret_of_the_environment_is_not_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "0a1b2c3d4e5f")
    with pytest.raises(ValueError, match="refused"), bridge.record(tmp_path, None):
        raise ValueError("refused 0a1b2c3d4e5f")
    assert read_one(tmp_path).tags["exit.message"] == "ValueError: refused [redacted]"


def test_the_recorder_holds_and_rewrites_no_row(tmp_path):
    sizes, held = [], []
    with bridge.record(tmp_path, None) as recorder:
        tracemalloc.start()
        for _ in range(2):
            for _ in range(3000):
                recorder.log({"loss": 0.5, "text": "no number"})
            recorder.saved("x")
            sizes.append((tmp_path / "runbridge.json").stat().st_size)
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[0] == sizes[1]
    assert held[1] - held[0] < 20_000
    assert len(read_one(tmp_path).metrics["loss"]) == 6000


def test_a_sync_sees_new_rows_at_once_and_parses_only_the_tail(tracker, monkeypatch):
    with bridge.record(tracker.folder, None) as recorder:
        for step in range(1, 10_001):
            recorder.log({"loss": 1 / step}, step)
        assert tracker.one().points_sent == 10_000
        recorder.log({"loss": 0}, 10_001)
        fed, feed = [], record_rows.Rows.feed
        monkeypatch.setattr(record_rows.Rows, "feed", lambda rows, block: (fed.append(len(block)), feed(rows, block)))
        assert tracker.one().points_sent == 1
    (rows,) = tracker.folder.glob("*.rows")
    assert 0 < max(fed) <= sum(fed) < rows.stat().st_size / 2


def test_a_live_record_is_as_old_as_its_last_row(tmp_path):
    with bridge.record(tmp_path, None) as recorder:
        age(tmp_path, 3 * 86400)
        recorder.log({"loss": 1})
        report = bridge.read(tmp_path)
        assert (report[0].status, report.ignored) == ("running", [])


def test_a_cut_row_waits_a_damaged_one_is_named_and_a_missing_file_is_an_error(tmp_path):
    record(tmp_path, range(1, 6))
    (rows,) = tmp_path.glob("*.rows")
    lines = rows.read_bytes().splitlines(keepends=True)
    write(
        rows, b"".join([lines[0], b'{"step":"x"}\n\0\0{"st\n', *lines[1:], b'{"step":6,"time":1,"values":{"loss":0.1'])
    )
    run = read_one(tmp_path)
    assert (points(run, "loss"), run.warnings) == (LOGGED, ["runbridge.json: left out 2 row(s): they are damaged"])
    rows.unlink()
    age(tmp_path)
    assert read_one(tmp_path).error.endswith(f"its rows are missing: {rows.name} belongs beside it")


def test_a_record_of_format_1_is_resumed_in_format_2(tracker):
    old = json.loads((PROJECT / "tests/stored/runbridge-1.json").read_text()) | {"framework": "loop"}
    write(tracker.folder / "runbridge.json", old)
    before, run_id = read_one(tracker.folder), tracker.one().run_id
    record(tracker.folder, [15, 20], params=old["params"])
    after = read_one(tracker.folder)
    assert points(after, "loss") == [*points(before, "loss"), (15, 1 / 15), (20, 1 / 20)]
    assert (after.started, len(after.abandoned["loss"])) == (before.started, 1)
    assert json.loads((tracker.folder / "runbridge.json").read_text())["format"] == 2
    assert tracker.one().run_id == run_id
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("line_break", [b"\n", b"\r\n", b"\r"])
def test_rows_that_an_editor_saved_read_the_same(tmp_path, line_break):
    record(tmp_path, range(1, 6))
    (rows,) = tmp_path.glob("*.rows")
    write(rows, b"\xef\xbb\xbf" + line_break.join(rows.read_bytes().splitlines()[:5]))
    run = read_one(tmp_path)
    assert (points(run, "loss"), run.warnings) == (LOGGED, [])
