"""Work that grows with what has changed. It is counted here, and timed in `benchmarks/`."""

import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import bridge
from benchmarks.make_metadata import write_metadata
from bridge.errors import TerminalError, TransientError
from bridge.sinks.mlflow import sqlite, transactions
from bridge.testing.faults import FaultySink
from bridge.testing.memory import MemorySink
from bridge.testing.training import Training
from tests.helpers import mlflow_points, mlflow_runs, read_one, write_lines, write_state


def test_one_new_row_of_many_keys_takes_few_requests(tmp_path, proxy):
    rows = [{"step": step, "loss": 1 / step} | {f"norm/{n}": step + n for n in range(999)} for step in (1, 2, 3)]
    rows[0] |= {f"rare/{n}": 0.5 for n in range(20)}
    for some in (rows[:2], rows):
        proxy.seen.clear()
        (result,) = bridge.sync(write_lines(tmp_path / "metrics.jsonl", some))
    assert (result.points_sent, len(proxy.seen) <= 15) == (1000, True)
    assert bridge.verify(tmp_path).ok


def sweep(folder, trials):
    """With one seed and a warm-up, they share their first three losses. Each stops at a step of its own."""
    for trial in range(trials):
        rng = random.Random(f"{folder.name} {trial}")
        rows = [{"step": step, "loss": 2 + 1 / step + (step > 3) * rng.random()} for step in range(1, 20 + trial)]
        write_state(folder / f"trial-{trial}", rows)
    return folder


@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.slow
def test_each_run_of_an_earlier_sweep_is_read_back_once(tracker, tmp_path, is_gone):
    tracker.sync(earlier := sweep(tmp_path / "earlier", 12))
    if is_gone:
        shutil.rmtree(earlier)
    report = tracker.sync(sweep(tmp_path / "later", 12), counter := FaultySink(tracker.sink))
    assert [result.action for result in report] == ["created"] * 12
    assert counter.calls["read_points"] <= 12


def test_a_sweep_that_moves_keeps_its_runs_whether_they_grew_or_were_resumed(tracker, tmp_path):
    trainings = [Training(tmp_path / "a" / f"trial-{n}", seed=0) for n in range(8)]
    for number, training in enumerate(trainings):
        training.train(3, save=False, live_log=True).seed = number + 1
        training.train(4, live_log=True).train(5, save=False, live_log=True)
    before = [result.run_id for result in tracker.sync()]
    for number, training in enumerate(trainings):
        training.move(tmp_path / "b" / training.folder.name)
        (training.resume() if number % 2 else training).train(9, live_log=True)
    assert [result.run_id for result in tracker.sync()] == before


def test_the_metadata_of_many_ranks_gives_exact_figures(tmp_path):
    parameters = write_metadata(tmp_path / "checkpoint/step-100", layers=1, ranks=256)
    tags = read_one(tmp_path).tags
    assert (tags["parameters.total"], tags["sharding.devices"]) == (parameters, 256)
    assert tags["sharding.bytes_per_device"] == 3 * 4 * parameters // 256


@pytest.mark.slow
def test_a_new_database_is_made_without_loading_mlflow_here(tmp_path):
    script = "import sys, bridge; assert bridge.sync(sys.argv[1]).ok; assert 'mlflow' not in sys.modules"
    training = Training(tmp_path).train(3)
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    (run,) = mlflow_runs("sqlite:///mlflow.db").values()
    assert mlflow_points("sqlite:///mlflow.db", run.info.run_id, "loss") == training.losses


class TestASharedCommit:
    @pytest.fixture
    def shared(self, tmp_path, monkeypatch):
        monkeypatch.setattr(transactions, "_LONGEST_WAIT_SECONDS", 60)
        self.path = tmp_path / "test.db"
        shared = transactions.Transactions(self.path)
        with shared.writing() as db:
            db.execute("CREATE TABLE runs (name TEXT PRIMARY KEY)")
        yield shared
        shared.close()

    def stored(self):
        return [name for (name,) in sqlite3.connect(self.path).execute("SELECT name FROM runs")]

    def write(self, shared, name, more_may_follow=lambda: False):
        with shared.gathering(more_may_follow), shared.writing() as db:
            db.execute("INSERT INTO runs VALUES (?)", [name])

    def begin_a_first(self, shared):
        is_written = threading.Event()
        first = ThreadPoolExecutor(1).submit(self.write, shared, "a", lambda: is_written.set() or True)
        is_written.wait()
        assert (first.done(), self.stored()) == (False, [])
        return first

    def test_a_run_is_done_only_once_it_is_stored(self, shared):
        first = self.begin_a_first(shared)
        self.write(shared, "b")
        assert (first.result(), self.stored()) == (None, ["a", "b"])

    def test_a_run_that_is_taken_back_with_another_is_told_to_try_again(self, shared):
        first = self.begin_a_first(shared)
        with pytest.raises(TransientError, match="UNIQUE"):
            self.write(shared, "a")
        with pytest.raises(TransientError, match="taken back"):
            first.result()
        assert self.stored() == []


def test_a_run_that_fails_in_a_shared_commit_costs_no_other(tmp_path, database, monkeypatch):
    trainings = [Training(tmp_path / f"run-{n:02}", seed=n).train(5 + n) for n in range(24)]
    put_points = sqlite._put_points

    def failing(db, run_id, series):
        put_points(db, run_id, series)
        if len(series) in (9, 17, 25):
            raise TerminalError("refused")

    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "_put_points", failing)
        report = bridge.sync(tmp_path, tracking_uri=database)
    assert [number for number, result in enumerate(report) if result.error] == [4, 12, 20]
    for result, training in zip(report, trainings, strict=True):
        assert result.error or mlflow_points(database, result.run_id, "loss") == training.losses
    assert bridge.sync(tmp_path, tracking_uri=database).ok
    assert len(mlflow_runs(database)) == 24
    assert bridge.verify(tmp_path, tracking_uri=database).ok


def test_two_runs_are_read_back_at_the_same_time(tmp_path):
    class Meeting(MemorySink):
        both = None

        def read_points(self, run, step_keys):
            if self.both:
                self.both.wait(timeout=30)
            return super().read_points(run, step_keys)

    for seed, name in enumerate("ab"):
        Training(tmp_path / name, seed).train(3)
    sink = Meeting()
    assert bridge.sync(tmp_path, sink).ok
    sink.both = threading.Barrier(2)
    assert bridge.verify(tmp_path, sink).ok
