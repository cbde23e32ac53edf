import contextlib
import hashlib
import json
import lzma
import math
import os
import re
import sqlite3
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.utils.validation import _validate_metric_name

import bridge
from bridge import Destination
from bridge.sinks.mlflow import MlflowSink, library, new_sqlite, schema
from bridge.sinks.mlflow.client import ClientStore
from bridge.sinks.mlflow.database import DatabaseStore
from bridge.sinks.mlflow.new_sqlite import NewSqliteStore
from bridge.sinks.mlflow.sqlite import SqliteStore
from bridge.testing.training import Training
from tests import events
from tests.helpers import FIXTURES, call, losses, mlflow_points, mlflow_runs, write, write_state


@pytest.fixture(scope="session", autouse=True)
def _importable_store():
    """The fixtures use MLflow's own client, which `tests.versions` pairs with a newer SQLAlchemy."""
    library.fit_to_sqlalchemy()


def sql(uri, statement, *values):
    with sqlite3.connect(uri.removeprefix("sqlite:///")) as db:
        return db.execute(statement, values).fetchall()


@given(st.text(st.sampled_from("a./ @(\u00e9\n:_") | st.characters(), max_size=300) | st.just("a/" * 200))
def test_any_key_becomes_one_that_mlflow_accepts(key):
    sink = MlflowSink(Destination())
    key = key if library.allows_colons() else key.replace(":", "")
    name = sink.legal_key(key)
    _validate_metric_name(name)
    assert (0 < len(name) <= 250, sink.legal_key(name)) == (True, name)


def test_every_way_into_a_database_leaves_the_same_rows(tmp_path, database, monkeypatch):
    def rows_left_by(store):
        monkeypatch.setattr("bridge.sinks.mlflow.sink._store_for", lambda uri, has_login: store(uri))
        name = store.__name__
        for content in (first, grown):
            os.utime(write(state, content), (1.7e9, 1.7e9))
            (result,) = bridge.sync(tmp_path, tracking_uri=database, experiment=name, name=f"{len(content)}")
        tables = {
            table: sorted(sql(database, f"SELECT * FROM {table} WHERE run_uuid = ?", result.run_id), key=repr)
            for table in ("metrics", "latest_metrics", "params", "tags", "runs")
        }
        experiment = MlflowClient(database).get_experiment_by_name(name)
        tables["runs"] = [row[:12] + row[13:] for row in tables["runs"]]  # but for the experiment's id
        (row,) = sql(database, "SELECT * FROM experiments WHERE name = ?", name)
        tables["experiments"] = [cell if isinstance(cell, str) and cell != name else type(cell) for cell in row]
        text = repr(tables).replace(result.run_id, "RUN").replace(experiment.artifact_location, "ARTIFACTS")
        return re.sub(r'"created":[\d.]+', "", re.sub(r"('summary/\w+', [\d.]+), \d+", r"\1", text))  # the times of now

    def directly(uri):
        return SqliteStore.where_possible(uri, uri.removeprefix("sqlite:///"))

    odd = [{"step": 7, "odd": value} for value in (math.inf, -math.inf, 2.0, 1.0, math.nan)]
    state = write_state(tmp_path, odd + losses(range(7, 140)), max_steps=200)
    first, grown = state.read_bytes(), write_state(tmp_path, odd + losses(range(7, 201))).read_bytes()
    through_client = rows_left_by(ClientStore)
    assert "1.7976931348623157e+308" in through_client
    assert rows_left_by(DatabaseStore) == through_client
    assert rows_left_by(directly) == through_client


def test_no_folder_is_left_in_the_current_directory(tmp_path, database):
    """An empty `mlruns` would break the user's own logging."""
    assert bridge.sync(Training(tmp_path).train(1).add_weights().folder, tracking_uri=database).ok
    assert {path.name for path in Path().iterdir()} <= {"cache"}


def test_the_table_of_revisions_names_the_installed_release():
    release = ".".join(library.version().split(".")[:2])
    assert release in library.TESTED_REVISIONS[schema.installed_revision()]


def contents_of(uri):
    """MLflow's migrations list a table's constraints in any order."""
    with contextlib.closing(sqlite3.connect(uri.removeprefix("sqlite:///"))) as db:
        statements = [re.sub(r"'[^']*/0'|\d{13}", "", statement) for statement in db.iterdump()]
    return sorted(sorted(line.rstrip(", ") for line in statement.splitlines()) for statement in statements)


def new_database(path):
    NewSqliteStore(uri := f"sqlite:///{path}", str(path)).create_database()
    return uri


def test_a_new_database_is_mlflows_own_without_its_migrations(tmp_path, database, monkeypatch):
    monkeypatch.delattr(new_sqlite, "_remembered_sql")
    ours = new_database(tmp_path / "new.db")
    assert contents_of(ours) == contents_of(database)
    default = MlflowClient(ours).get_experiment("0")
    assert default.artifact_location == (tmp_path / "mlartifacts/0").as_uri()
    assert default.creation_time / 1000 == pytest.approx(time.time(), abs=600)


def test_every_tested_release_has_its_sql():
    shipped = json.loads(lzma.decompress(new_sqlite.SHIPPED.read_bytes()))
    for revision, releases in library.TESTED_REVISIONS.items():
        assert all(f"'{revision}'" in shipped[release] for release in releases)


@pytest.mark.slow
def test_an_unknown_release_migrates_once(tmp_path, database, monkeypatch):
    monkeypatch.setattr(library, "version", lambda: "99.1.0")
    assert contents_of(new_database(tmp_path / "first.db")) == contents_of(database)
    monkeypatch.delattr(new_sqlite, "Child")
    assert contents_of(new_database(tmp_path / "second.db")) == contents_of(database)


@pytest.mark.parametrize("store", [SqliteStore, DatabaseStore])
@pytest.mark.parametrize(("column", "is_direct"), [("TEXT", True), ("INT NOT NULL DEFAULT 0", True), (None, False)])
def test_a_new_column_keeps_the_direct_writes_unless_it_needs_a_value(database, store, column, is_direct):
    if column:
        sql(database, f"ALTER TABLE metrics ADD COLUMN extra {column}")
    else:
        sql(database, "DROP TABLE params")
        sql(database, "CREATE TABLE params (key, value, run_uuid, extra NOT NULL)")
    path = database.removeprefix("sqlite:///")
    opened = SqliteStore.where_possible(database, path) if store is SqliteStore else DatabaseStore(database)
    assert bool(opened and opened.removes_points) == is_direct


def test_points_go_into_a_table_with_a_new_column(tmp_path, database):
    sql(database, "ALTER TABLE metrics ADD COLUMN extra TEXT")
    training = Training(tmp_path).train(3)
    (result,) = bridge.sync(tmp_path, tracking_uri=database)
    assert mlflow_points(database, result.run_id, "loss") == training.losses


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE alembic_version SET version_num = '451aebb31d03'", "made by an older MLflow"),
        ("UPDATE alembic_version SET version_num = 'from the future'", "or install runbridge beside that MLflow"),
        ("UPDATE alembic_version SET version_num = '0584bdc529eb'", "made by MLflow 2.18 to 2.22, and "),
        (None, "not a database"),
    ],
)
def test_a_database_that_does_not_fit_is_left_alone(tmp_path, database, statement, message):
    path = Path(database.removeprefix("sqlite:///"))
    sql(database, statement) if statement else path.write_text("something else, entirely" * 10)
    before = path.read_bytes()
    (result,) = bridge.sync(Training(tmp_path).train(1).folder, tracking_uri=database)
    assert message in result.error
    assert path.read_bytes() == before


def test_a_revision_that_was_not_tested_is_written_directly_too(tmp_path, database, monkeypatch):
    monkeypatch.delitem(library.TESTED_REVISIONS, schema.installed_revision())
    monkeypatch.setattr(library, "is_tested", lambda: False)
    monkeypatch.setattr(ClientStore, "log", lambda *_: pytest.fail("the client's slow way"))
    training = Training(tmp_path / "a", max_steps=3).train(3)
    report = bridge.sync(tmp_path, tracking_uri=database)
    assert mlflow_points(database, report[0].run_id, "loss") == training.losses
    assert mlflow_runs(database)["a"].info.status == "FINISHED"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("uri", "way_out"),
    [
        ("localhost:5000", "as in http://localhost:5000"),
        ("127.0.0.1:5000/mlflow", "as in http://127.0.0.1:5000/mlflow"),
        ("mlflow.db", "as in sqlite:///mlflow.db"),
        ("htp://127.0.0.1:9", "give a server as http://host:port"),
        ("azureml://127.0.0.1:9/mlflow", "pip install azureml-mlflow"),
        ("mssql+pyodbc://127.0.0.1:9/mlflow", "pip install pyodbc"),
        pytest.param(
            "./mlruns",
            "sqlite:///mlflow.db, or set MLFLOW_ALLOW_FILE_STORE=true",
            marks=pytest.mark.skipif(library.version() < "3", reason="this MLflow still takes a folder"),
        ),
    ],
)
def test_a_uri_that_cannot_work_gets_the_way_out(tmp_path, uri, way_out):
    (result,) = bridge.sync(Training(tmp_path).train(1).folder, tracking_uri=uri)
    assert way_out in result.error
    assert {path.name for path in Path().iterdir()} <= {"cache"}


@pytest.mark.parametrize(
    ("installed", "message"),
    [({}, "and it is not installed"), ({"mlflow": "2.8.1"}, "needs MLflow 2.9 or later, and 2.8.1 is installed")],
)
def test_a_library_that_will_not_do(tmp_path, monkeypatch, installed, message):
    monkeypatch.setattr(library, "installed", installed.get)
    monkeypatch.setattr(library, "version", library.version.__wrapped__)
    assert message in bridge.sync(Training(tmp_path).train(1).folder)[0].error


def test_one_mlflow_written_over_another_is_named(monkeypatch):
    monkeypatch.setattr(library, "installed", {"mlflow": "2.9.2", "mlflow-skinny": "3.18.2"}.get)
    assert library.overlay_warning().endswith("pip install mlflow==2.9.2 mlflow-skinny==2.9.2")


def test_a_wiped_database_gets_everything_again(tmp_path, database):
    Training(tmp_path).train(3)
    bridge.sync(tmp_path, tracking_uri=database)
    Path(database.removeprefix("sqlite:///")).unlink()
    assert bridge.sync(tmp_path, tracking_uri=database)[0].points_sent == 6


def test_a_deleted_experiment_is_named(tmp_path, database):
    client = MlflowClient(database)
    client.delete_experiment(client.create_experiment("gone"))
    (result,) = bridge.sync(Training(tmp_path).train(1).folder, tracking_uri=database, experiment="gone")
    assert "'gone' is deleted" in result.error


def test_mlflows_own_variables(tmp_path, database, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", MlflowClient(database).create_experiment("by id"))
    assert bridge.sync(Training(tmp_path / "a").train(1).folder).ok
    assert mlflow_runs(database, "by id").keys() == {"a"}


def test_a_run_has_the_trainings_times_its_source_and_its_files(tmp_path, database, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)  # MLflow 2.9's `load_table` ignores its client's
    events.write_events(tmp_path / "old", [events.scalar("loss", 1, 1.0, events.START + 7200)])
    bridge.sync([tmp_path, FIXTURES / "orbax-mesh"], tracking_uri=database)
    runs, client = mlflow_runs(database), MlflowClient(database)
    old, mesh = runs["old"], runs["orbax-mesh"]
    assert (old.info.start_time, old.info.end_time) == (events.START * 1000, (events.START + 7200) * 1000)
    assert (old.data.tags["runbridge.time"], old.data.tags["mlflow.source.name"]) == ("recorded", str(tmp_path / "old"))
    assert old.info.user_id == (tmp_path / "old").owner()
    table = client.load_table(mesh.info.experiment_id, "sharding/arrays.json", [mesh.info.run_id])
    assert table["bytes"].sum() == 11788
    assert mesh.info.artifact_uri.startswith(Path(database.removeprefix("sqlite:///")).parent.as_uri())


def test_estimated_times_keep_their_anchor(tmp_path, database):
    def sync(steps, written, **closing):
        os.utime(write_state(tmp_path / "a", [*losses(steps), {"step": steps[-1], **closing}]), (written, written))
        bridge.sync(tmp_path, tracking_uri=database)
        run = mlflow_runs(database)["a"]
        times = sorted(point.timestamp for point in MlflowClient(database).get_metric_history(run.info.run_id, "loss"))
        return run.data.tags["runbridge.time"], [ms / 1000 - 1.7e9 for ms in (run.info.start_time, *times)]

    assert sync([1, 2], 1.7e9 + 100, train_runtime=100) == ("estimated", [0, 50, 100])
    assert sync([1, 2, 3, 4], 1.7e9 + 500) == ("estimated", [0, 50, 100, 300, 500])


def test_renames_are_reported(tmp_path, database):
    Training(tmp_path / "a").train(1, {"recall@5": 0.5, "recall_5": 0.25})
    report = bridge.sync(tmp_path, tracking_uri=database, strict=True)
    renamed = "recall_5_" + hashlib.sha256(b"recall@5").hexdigest()[:6]
    assert (report.ok, report[0].warnings) == (False, [f"renamed the metric 'recall@5' to '{renamed}'"])
    assert mlflow_runs(database)["a"].data.metrics.items() >= {("recall_5", 0.25), (renamed, 0.5)}
    assert not bridge.sync(tmp_path, tracking_uri=database, strict=True).ok


def test_verify_catches_what_is_planted_and_force_mends_it(tmp_path, database, capsys):
    trainings = [Training(tmp_path / name, seed).train(5) for seed, name in enumerate("abc")]
    to = "--to", "mlflow", "--tracking-uri", database
    a, b, c = (result.run_id for result in bridge.sync(tmp_path, tracking_uri=database))
    sql(database, "DELETE FROM metrics WHERE run_uuid = ? AND key = 'loss' AND step = 2", a)
    sql(database, "DELETE FROM params WHERE run_uuid = ? AND key = 'seed'", a)
    sql(database, "UPDATE metrics SET value = 9 WHERE run_uuid = ? AND key = 'loss' AND step = 3", b)
    MlflowClient(database).delete_run(c)
    right = trainings[1].losses[2][1]
    ran = call(capsys, "verify", tmp_path, *to, "--json")
    assert ran.status == 1
    assert [run["differences"] for run in ran.runs] == [
        ["loss: 1 point(s) missing, the first at step 2", "params missing: seed"],
        [f"loss: 1 point(s) changed, the first at step 3: 9.0 on the tracker, {right} in the files"],
        ["the run is missing from the tracker (it was deleted)"],
    ]
    mended = call(capsys, "sync", tmp_path, *to, "--force", "--json").runs
    assert [(run["action"], run["points_sent"]) for run in mended] == [("updated", 1), ("updated", 1), ("created", 10)]
    assert call(capsys, "verify", tmp_path, *to).status == 0


@pytest.mark.slow
@pytest.mark.parametrize(("directory", "uri"), [("here", "sqlite:///my%20runs/a.db"), ("50%25", "sqlite:///a.db")])
def test_a_per_cent_sign_means_the_file_that_mlflow_opens(tmp_path, database, monkeypatch, directory, uri):
    from sqlalchemy.engine import make_url

    (tmp_path / directory).mkdir()
    monkeypatch.chdir(tmp_path / directory)
    path = write(Path(make_url(uri).database), Path(database.removeprefix("sqlite:///")).read_bytes())
    assert bridge.sync(Training(tmp_path / "mine").train(1).folder, tracking_uri=uri).ok
    assert list(tmp_path.rglob("*.db")) == [path.resolve()]
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT name FROM runs").fetchall() == [("mine",)]


@pytest.mark.slow
def test_mysql_is_reached_with_the_users_certificates(tmp_path, monkeypatch):
    pymysql, asked = pytest.importorskip("pymysql"), []

    def connect(**arguments):
        asked.append({name: value for name, value in arguments.items() if name.startswith("ssl")})
        raise pymysql.OperationalError(1045, "Access denied")

    monkeypatch.setattr(pymysql, "connect", connect)
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    for name in ("ca", "cert", "key"):
        monkeypatch.setenv(f"MLFLOW_MYSQL_SSL_{name.upper()}", f"{name}.pem")
    assert not bridge.sync(Training(tmp_path).train(1).folder, tracking_uri="mysql+pymysql://me@127.0.0.1:9/db").ok
    assert asked[0] == {"ssl_ca": "ca.pem", "ssl_cert": "cert.pem", "ssl_key": "key.pem"}


def test_an_old_mlflow_without_pkg_resources_says_what_to_install(tmp_path, monkeypatch):
    def import_as_it_would(name):
        raise ModuleNotFoundError(name="pkg_resources")

    monkeypatch.setattr("bridge.sinks.mlflow.library.import_module", import_as_it_would)
    monkeypatch.setattr("bridge.sinks.mlflow.library.version", lambda: "2.9.0")
    monkeypatch.setattr("bridge.sinks.mlflow.library.find_spec", lambda name: None)
    (result,) = bridge.sync(Training(tmp_path).train(1).folder)
    assert result.error.endswith("MLflow 2.9.0 needs pkg_resources: pip install 'setuptools<80', or upgrade MLflow")


def test_a_runs_source_follows_its_folder(tmp_path, database):
    training = Training(tmp_path / "before").train(2)
    bridge.sync(tmp_path, tracking_uri=database)
    training.move(tmp_path / "after")
    bridge.sync(tmp_path, tracking_uri=database)
    (run,) = mlflow_runs(database).values()
    assert run.data.tags["mlflow.source.name"] == str(tmp_path / "after")
