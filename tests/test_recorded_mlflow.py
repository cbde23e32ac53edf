"""MLflow's file stores and SQLite databases as sources."""

import contextlib
import itertools
import os
import random
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import bridge
from bridge.formats.recorded.mlflow.stored import ListedRun
from bridge.parsing import limits
from tests.effort import FUZZ_ROUNDS
from tests.helpers import age, history, mlflow_runs, points, read_one, write
from tests.stores import RECORDED, curve, mlflow_run

LOSSES = curve(5)
PARENT = "mlflow.parentRunId"


@pytest.fixture
def loaded(monkeypatch):
    """The ids of the runs that are loaded from now on."""
    ids, load = [], ListedRun.load
    monkeypatch.setattr(ListedRun, "load", lambda run, *more: ids.append(run.id) or load(run, *more))
    return ids


def database_in(folder):
    shutil.copytree(RECORDED / "mlflow-db-3.18", folder, dirs_exist_ok=True)
    return folder / "mlflow.db"


@pytest.mark.parametrize("inner", ["", "tracking", "tracking/1", f"tracking/1/{1:032x}"])
def test_a_store_of_any_name_an_experiment_or_one_run_as_path(tmp_path, inner):
    folder = mlflow_run(tmp_path / "tracking", 1, {"val/top 1/acc": LOSSES}, {"zip": "007"}, experiment="1e-4")
    write(folder / "artifacts/checkpoint-5/metrics.csv", "step,loss\n1,2\n2,1\n")
    run = read_one(tmp_path / inner)
    assert (run.name, run.params, run.tags["recorded.in"]) == ("run-1", {"zip": "007"}, "1e-4")
    assert history(run) == {"val/top 1/acc": list(enumerate(LOSSES))}


def test_a_users_folder_with_a_meta_yaml_is_no_store(tmp_path):
    for name in ("0", f"{7:032x}"):
        write(tmp_path / name / "meta.yaml", "lr: 0.1\n")
        write(tmp_path / name / "metrics.csv", f"step,loss\n1,2.{len(name)}\n2,1\n")
    assert [run.recording for run in bridge.read(tmp_path)] == [None, None]


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_lines_of_every_age_and_a_repeated_or_damaged_one(tmp_path, line_break):
    lines = [
        "1700000000000 0.5",
        "1700000001000 nan 1",
        "1700000002000 -inf -3 my data 1a2b",
        "oops",
        "1700000001000 nan 1.0",
    ]
    age(mlflow_run(tmp_path / "mlruns", 1, {"loss": line_break.join([*lines, "1700000003000 0.5 0"])}))
    run = read_one(tmp_path)
    assert str(points(run, "loss")) == "[(-3, -inf), (0, 0.5), (0, 0.5), (1, nan)]"
    assert run.warnings == ["metrics/loss: left out 1 damaged line, the first at line 4"]


def test_equal_values_without_a_step_arrive_each_once_however_the_run_grows(tmp_path, tracker):
    lines = [f"{1700000000000 + at} {value} 0\n" for at, value in enumerate([0.2, 0.3, 0.2, 0.2, 0.3])]
    for length, force in ((1, False), (3, True), (4, False), (5, True)):
        mlflow_run(tmp_path / "mlruns", 1, {"acc": "".join(lines[:length])}, status=1)
        run = tracker.run(tracker.one(force=force).run_id)
        assert sorted(tracker.sink.read_points(run, {"acc": "step"})["acc"].values) == sorted(
            [0.2, 0.3, 0.2, 0.2, 0.3][:length]
        )
    tracker.assert_settled()
    extra = bridge.Series.of("acc", [0], [0.3], [1.8e9])
    tracker.sink.append(run, bridge.Update("running", 1.7e9, 1.8e9, [extra]), lambda _: None)
    assert tracker.verify()[0].differences[0] == "acc: 1 point(s) doubled, the first at step 0"


def test_a_line_that_is_being_written_waits(tmp_path, tracker):
    mlflow_run(tmp_path / "mlruns", 1, {"loss": "1700000000000 0.5 11\n1700000001000 0.25 1"}, status=1)
    assert tracker.one().points_sent == 1


def test_a_last_line_without_a_break_is_sent_once_its_file_is_at_rest(tmp_path, tracker, monkeypatch):
    mlflow_run(tmp_path / "mlruns", 1, {"loss": "1700000000000 0.5 11\n1700000001000 0.25 12"})
    tracker.one()
    monkeypatch.setattr("bridge.parsing.files.SETTLE_SECONDS", 0)
    assert tracker.one().points_sent == 1


def test_only_the_changed_runs_of_a_file_store_are_loaded_again(tmp_path, tracker, loaded):
    folders = [mlflow_run(tmp_path / "mlruns", number, {"loss": curve(5, number)}) for number in range(1, 7)]
    tracker.sync()
    loaded.clear()
    mlflow_run(tmp_path / "mlruns", 2, {"loss": curve(7, 2)})
    write(folders[3] / "tags/mlflow.note.content", "The best so far.")
    write(folders[4] / "artifacts/late.txt", "later")
    assert tracker.actions() == ["unchanged", "updated", "unchanged", "updated", "updated", "unchanged"]
    assert sorted(loaded) == [folders[at].name for at in (1, 3, 4)]


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_only_the_changed_runs_of_a_database_in_use_are_loaded_again(tmp_path, tracker, loaded, mode):
    with contextlib.closing(sqlite3.connect(database_in(tmp_path), isolation_level=None)) as db:
        db.execute(f"PRAGMA journal_mode = {mode}")
        tracker.sync()
        loaded.clear()
        (run_id,) = db.execute("SELECT run_uuid FROM runs WHERE name = 'never-ended'").fetchone()
        query = "INSERT INTO metrics (key, value, timestamp, run_uuid, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
        db.execute(query, ["loss", 0.25, 1798208099000, run_id, 2])
        # `-shm` is where SQLite's readers and writers take turns, and holds no data.
        before = {path: path.name.endswith("-shm") or path.read_bytes() for path in tmp_path.glob("mlflow.db*")}
        assert sum(result.points_sent for result in tracker.sync()) == 1
        assert loaded == [run_id]
        assert {path: path.name.endswith("-shm") or path.read_bytes() for path in tmp_path.glob("mlflow.db*")} == before
    assert set(tracker.actions(force=True)) == {"unchanged"}
    assert sorted(os.listdir(tmp_path)) == ["mlflow.db", "mlruns"]


def test_a_store_beside_the_database_that_it_was_migrated_to_gives_each_run_once(tmp_path):
    with contextlib.closing(sqlite3.connect(database_in(tmp_path))) as db:
        (run_id,) = db.execute("SELECT run_uuid FROM runs WHERE name = 'diverged'").fetchone()
    write(mlflow_run(tmp_path / "old/mlruns", int(run_id, 16), {"loss": [3]}) / "artifacts/plot.txt", "a plot")
    report = bridge.read(tmp_path)
    (run,) = [run for run in report if run.recording.id == run_id]
    assert (len(report), run.name, [one.key for one in run.attachments]) == (6, "diverged", ["plot.txt"])


@pytest.mark.parametrize(
    ("place", "folder"),
    [
        ("file:///C:/Users/me/lab/mlruns/1/{id}/artifacts", "mlruns/1"),
        ("./kept/1/{id}/artifacts", "kept/1"),
        ("mlflow-artifacts:/1/{id}/artifacts", "mlartifacts/1"),
        ("../outside/{id}/artifacts", None),
        ("{top}/outside/{id}/artifacts", None),
        ("{top}/outside", None),
    ],
)
def test_artifacts_are_looked_for_only_below_the_databases_folder(tmp_path, place, folder):
    with contextlib.closing(sqlite3.connect(path := database_in(tmp_path / "lab"), isolation_level=None)) as db:
        (run_id,) = db.execute("SELECT run_uuid FROM runs WHERE name = 'diverged'").fetchone()
        db.execute(
            "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [place.format(id=run_id, top=tmp_path), run_id]
        )
    write(tmp_path / f"outside/{run_id}/artifacts/private.txt", "private")
    if folder:
        write(tmp_path / f"lab/{folder}/{run_id}/artifacts/mine.txt", "mine")
    (run,) = [run for run in bridge.read(path) if run.name == "diverged"]
    assert [one.path for one in run.attachments] == ["mine.txt"] * bool(folder)


def test_artifacts_have_no_budget_and_those_elsewhere_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NAMED_FILES", limits.Budget(10, 1000, 100))
    folder = mlflow_run(tmp_path / "mlruns", 1)
    write(folder / "artifacts/model/MLmodel", "flavors: {}")
    write(folder / "artifacts/model/model.pkl", "x" * 101)
    mlflow_run(tmp_path / "mlruns", 2, artifact_uri="s3://bucket/1/artifacts")
    here, elsewhere = bridge.read(tmp_path)
    assert [one.path for one in here.attachments] == ["model/MLmodel", "model/model.pkl"]
    assert here.warnings == []
    assert elsewhere.notes == ["any artifacts stay in s3://bucket/1/artifacts"]
    assert bridge.read(tmp_path, exclude="artifacts")[0].attachments == []


def test_nested_runs_keep_their_parents_whatever_is_sent_first(tmp_path, database):
    store = tmp_path / "mlruns"
    for number, parent in ((1, 2), (2, 3), (3, None), (4, 5), (6, 7), (7, 6)):
        mlflow_run(store, number, {"loss": curve(3, number)}, tags={PARENT: f"{parent:032x}"} if parent else {})
    mlflow_run(store, 5, lifecycle_stage="deleted")
    report = bridge.sync(tmp_path, tracking_uri=database, exclude=f"{3:032x}")
    assert [one.reason for one in report.ignored] == ["left behind 1 deleted run"]
    assert bridge.sync(tmp_path, tracking_uri=database).ok
    runs = mlflow_runs(database, "vision")
    names = {run.info.run_id: name for name, run in runs.items()}
    parents = {name: names.get(run.data.tags.get(PARENT)) for name, run in runs.items()}
    assert parents == {"run-1": "run-2", "run-2": "run-3"} | dict.fromkeys(["run-3", "run-4", "run-6", "run-7"])
    assert bridge.verify(tmp_path, tracking_uri=database).ok


def test_a_child_whose_parent_is_in_another_shard_joins_it_later(tmp_path, tracker):
    for number in range(1, 9):
        mlflow_run(
            tmp_path / "mlruns", number, {"loss": curve(3, number)}, tags={PARENT: f"{1:032x}"} if number > 1 else {}
        )
    for shard in ("0/2", "1/2", "0/2"):
        tracker.sync(shard=shard)
    (parent,) = [run for run in tracker.runs() if run.name == "run-1"]
    expected = parent.id if tracker.sink.limits.groups == "parent" else "run-1"
    assert sorted(str(run.group) for run in tracker.runs()) == sorted(["None", *[expected] * 7])


def test_a_file_store_that_is_the_destination_is_not_read(tmp_path, monkeypatch):
    mlflow_run(tmp_path / "mlruns", 1, {"loss": LOSSES})
    for uri in (str(tmp_path / "mlruns"), (tmp_path / "mlruns").as_uri()):
        with pytest.raises(bridge.UsageError, match="it is where the runs are sent"):
            bridge.sync(tmp_path, tracking_uri=uri)


def test_bad_files_are_named_and_stop_no_other_run(tmp_path):
    folders = [mlflow_run(tmp_path / "mlruns", number, {"loss": LOSSES}) for number in range(1, 5)]
    write(folders[1] / "meta.yaml", "{{{")
    write(folders[2] / "meta.yaml", "")
    (folders[3] / "meta.yaml").unlink()
    model = write(tmp_path / f"mlruns/1/models/m-{9:032x}/meta.yaml", "")
    write(tmp_path / "cut/mlflow.db", (RECORDED / "mlflow-db-3.18/mlflow.db").read_bytes()[:5000])
    write(tmp_path / "lfs/mlflow.db", "version https://git-lfs.github.com/spec/v1\n")
    write(tmp_path / "Thumbs.db", "another program's")
    with contextlib.closing(sqlite3.connect(tmp_path / "optuna.db")) as db:
        db.execute("CREATE TABLE runs (id)")
    report = bridge.read(tmp_path)
    assert [run.error and run.error.removeprefix(f"{tmp_path}/") for run in report] == [
        "cut/mlflow.db: database disk image is malformed",
        "lfs/mlflow.db: this is a Git LFS pointer, not the file itself; run `git lfs pull`",
        None,
        f"mlruns/1/{2:032x}/meta.yaml: not valid YAML at line 2",
        f"mlruns/1/{3:032x}/meta.yaml: the file is empty",
    ]
    assert report.warnings == [
        f"{folders[3]}: this run of MLflow's has lost its meta.yaml",
        f"{model}: its model is left out: the file is empty",
    ]


@pytest.mark.slow
def test_a_fuzzed_database_gives_clear_errors_only(tmp_path):
    path, chance = database_in(tmp_path), random.Random(3)
    original = path.read_bytes()
    for _ in range(FUZZ_ROUNDS):
        data = bytearray(original)
        for _ in range(chance.choice([1, 30, 100])):
            data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data)
        with contextlib.suppress(bridge.UsageError):
            assert [run.error for run in bridge.read(path) if "could not be read (" in (run.error or "")] == []


def test_what_else_a_store_holds_is_named(tmp_path):
    store = tmp_path / "mlruns"
    write(mlflow_run(store, 1, {"loss": LOSSES}) / "checkpoints/last.ckpt", "weights")
    for name in (
        f"1/traces/{9:032x}/tags/name",
        "models/net/version-1/meta.yaml",
        "1/renamed/metrics/loss",
        "1/tags/team",
    ):
        write(store / name, "1")
    report = bridge.read(tmp_path)
    assert report[0].notes == ["left out checkpoints: MLflow does not count that as part of the run"]
    left = [(one.path.removeprefix(f"{store}/"), one.lost) for one in report.ignored]
    assert left == [("1/renamed/metrics", True), ("1/traces", False), ("models", False)]


@pytest.mark.parametrize("part", ["output", "output/checkpoint-20/model.safetensors"])
def test_a_database_that_runbridge_filled_adds_nothing_to_a_tracker_that_has_its_folders(
    tmp_path, tracker, database, part
):
    shutil.copytree(RECORDED / "hf-with-wandb/output", tmp_path / "output")
    first = tracker.one(tmp_path / part)
    assert bridge.sync(tmp_path / part, tracking_uri=database).ok
    shutil.rmtree(tmp_path / "output")
    result = tracker.one(database.removeprefix("sqlite:///"))
    assert (result.run_id, result.points_sent, len(tracker.runs())) == (first.run_id, 0, 1)


ADD_POINTS = "INSERT INTO metrics (key, value, timestamp, run_uuid, step, is_nan) VALUES ('more', 1, ?1, ?2, ?1, 0)"


def first_run_in(db):
    return db.execute("SELECT run_uuid FROM runs WHERE lifecycle_stage = 'active' ORDER BY run_uuid").fetchone()[0]


def more_points_in(path):
    return sum(len(run.metrics["more"]) for run in bridge.read(path) if "more" in run.metrics)


@pytest.mark.slow
def test_a_database_in_wal_mode_is_read_whole_while_it_is_written(tmp_path):
    def write_on():
        for start in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.count(50_000, 5)):
            with db:
                db.executemany(ADD_POINTS, [(step, run_id) for step in range(start, start + 5)])

    path, stop = database_in(tmp_path), threading.Event()
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as db, ThreadPoolExecutor() as pool:
        db.executescript("PRAGMA journal_mode = wal; PRAGMA wal_autocheckpoint = 5; PRAGMA synchronous = off")
        run_id = first_run_in(db)
        with db:
            db.executemany(ADD_POINTS, [(step, run_id) for step in range(50_000)])
        pool.submit(write_on)
        try:
            counts = [more_points_in(path) for _ in range(8)]
        finally:
            stop.set()
    assert counts == sorted(counts)
    assert counts[-1] > counts[0] >= 50_000
    assert {count % 5 for count in counts} == {0}


def test_a_database_whose_writer_was_killed_is_read_as_it_was_before_and_stays_untouched(tmp_path):
    with contextlib.closing(sqlite3.connect(database_in(tmp_path / "live"))) as db:
        run_id = first_run_in(db)
        db.executescript("PRAGMA journal_mode = delete; PRAGMA cache_size = 5")
        with db:
            db.executemany(ADD_POINTS, [(step, run_id) for step in range(10)])
        db.executemany(ADD_POINTS, [(step, run_id) for step in range(10, 9000)])
        killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    before = {path: path.read_bytes() for path in killed.glob("mlflow.db*")}
    assert len(before) == 2
    assert more_points_in(killed) == 10
    assert {path: path.read_bytes() for path in killed.glob("mlflow.db*")} == before


def test_a_run_that_went_on_in_mlruns_beside_its_database_has_all_its_points(tmp_path):
    with contextlib.closing(sqlite3.connect(database_in(tmp_path))) as db, db:
        run_id = first_run_in(db)
        db.executemany(ADD_POINTS, [(step, run_id) for step in range(1, 11)])
    mlflow_run(tmp_path / "later/mlruns", int(run_id, 16), {"more": "".join(f"{n} 1 {n}\n" for n in range(5, 51))})
    assert more_points_in(tmp_path) == 50
