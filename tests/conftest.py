import contextlib
import os
import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from hypothesis import HealthCheck, settings

from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from tests import releases, services
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB
from tests.proxy import Proxy

for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
    del os.environ[name]
os.environ.update(services.OFFLINE)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


SLOW_FIXTURES = {
    "database",
    "server",
    "standin",
    "postgres_uri",
    "mariadb",
    "_guarded_server",
    "s3",
    "shared",
    "release_1",
}


def pytest_collection_modifyitems(items):
    """A test is quick unless it is marked otherwise, or needs a real tracker or another release."""
    for item in items:
        slow = any(item.get_closest_marker(name) for name in ("slow", "installs", "training"))
        if not slow and SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.chdir(home)


@pytest.fixture(scope="session")
def shared():
    """Other people's run folders, which are not part of the project."""
    folder = os.environ.get("RUNBRIDGE_CORPUS")
    if not folder:
        pytest.skip("RUNBRIDGE_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def release_1(tmp_path_factory):
    with contextlib.closing(releases.Release(releases.RELEASE_1, tmp_path_factory.mktemp("release"))) as release:
        yield release


@pytest.fixture(scope="session")
def _blank_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("blank") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)  # MLflow 2 makes a folder `mlruns` where it runs
        MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def database(_blank_database, tmp_path_factory):
    """The URI of an empty database, copied because creating one takes seconds."""
    return f"sqlite:///{shutil.copy(_blank_database, tmp_path_factory.mktemp('database'))}"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with services.mlflow_server(tmp_path_factory.mktemp("server")) as url:
        yield url


@pytest.fixture(scope="session")
def postgres_uri():
    if not services.postgres_programs():
        assert not os.environ.get("CI"), "CI must have PostgreSQL"
        pytest.skip("PostgreSQL is not installed")
    with services.postgres() as uri:
        yield uri


@pytest.fixture(scope="session")
def mariadb():
    if not shutil.which("mariadb-install-db"):
        assert not os.environ.get("CI"), "CI must have MariaDB"
        pytest.skip("MariaDB is not installed")
    with services.mariadb() as new_database:
        yield new_database


@pytest.fixture(scope="session")
def mariadb_uri(mariadb):
    return mariadb("direct")


@pytest.fixture(scope="session")
def _guarded_server(tmp_path_factory):
    with services.guarded_mlflow_server(tmp_path_factory.mktemp("guarded")) as url:
        yield url


@pytest.fixture
def guarded_server(_guarded_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", services.ADMIN[0])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", services.ADMIN[1])
    return _guarded_server


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A real S3 server, and its log of requests."""
    log = tmp_path / "s3.log"
    with open(log, "a") as file, services.s3_server(file) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        system = fsspec.filesystem("s3")
        yield system, log
        system.clear_instance_cache()


@pytest.fixture
def proxy(server, unique, monkeypatch):
    """The tracker of this test, with an experiment of its own."""
    with Proxy(server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", unique)
        yield proxy


@pytest.fixture
def standin(monkeypatch):
    with services.wandb_standin() as standin:
        monkeypatch.setenv("WANDB_BASE_URL", standin.url)
        yield standin


@pytest.fixture(params=[LIKE_MLFLOW, LIKE_WANDB], ids=["like mlflow", "like wandb"])
def tracker(request, tmp_path):
    """Syncs `tmp_path` into a tracker in memory."""
    return Harness(MemorySink(request.param), tmp_path)


@pytest.fixture
def to(database):
    return "--to", "mlflow", "--tracking-uri", database


@pytest.fixture
def unique():
    """A name for an experiment on a shared server."""
    return uuid.uuid4().hex
