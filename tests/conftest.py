import contextlib
import functools
import os
import shutil
import signal
import uuid
from pathlib import Path

import filelock
import fsspec
import pytest
from hypothesis import HealthCheck, settings

from bridge.support.digests import digest
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from tests import releases, services
from tests.effort import IS_LONG, effort
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB
from tests.proxy import Proxy

for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
    del os.environ[name]
os.environ.update(services.OFFLINE)
# A shell's background job ignores Ctrl-C, and so would each command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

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
    "real_releases",
}


QUICK_SECONDS, OTHER_SECONDS = effort((20, 400), (600, 3600))


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    """A test is quick unless it is marked otherwise, or needs a real tracker or another release."""
    long = [] if IS_LONG else [item for item in items if item.get_closest_marker("long")]
    config.hook.pytest_deselected(items=long)
    items[:] = [item for item in items if IS_LONG or not item.get_closest_marker("long")]
    for item in items:
        slow = any(item.get_closest_marker(name) for name in ("slow", "installs", "training"))
        needs_a_service = not SLOW_FIXTURES.isdisjoint(item.fixturenames)
        is_quick = not (slow or needs_a_service)
        markers = {
            "quick": is_quick,
            "service": needs_a_service,
            "stored_release": "stored_release" in item.fixturenames,
        }
        for marker in filter(markers.get, markers):
            item.add_marker(marker)
        item.add_marker(pytest.mark.timeout(QUICK_SECONDS if is_quick else OTHER_SECONDS))


def pytest_sessionfinish(exitstatus):
    if releases.IS_STORING and not exitstatus:
        releases.store_what_was_written()


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.chdir(home)
    monkeypatch.setattr("bridge.scan.roots.RESTING_SECONDS", 0)


@pytest.fixture(scope="session")
def shared():
    """Other people's run folders, which are not part of the project."""
    folder = os.environ.get("RUNBRIDGE_CORPUS")
    if not folder:
        pytest.skip("RUNBRIDGE_CORPUS is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def real_releases(tmp_path_factory):
    """Gives an earlier release by its number, installed when it is first asked for."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def installed(number):
            return stack.enter_context(contextlib.closing(releases.Release(number, tmp_path_factory.mktemp("release"))))

        yield installed


@pytest.fixture(params=releases.RELEASES, ids="release {}".format)
def real_release(request, real_releases):
    return real_releases(request.param)


@pytest.fixture
def stored_release(request):
    """Gives, by its number, what an earlier release wrote in this test. In the long form the real one writes it."""
    real = request.getfixturevalue("real_releases") if IS_LONG or releases.IS_STORING else lambda number: None
    return lambda number: releases.StoredRelease(number, request.node.name, real(number))


@pytest.fixture(params=releases.RELEASES, ids="release {}".format)
def release(request, stored_release):
    return stored_release(request.param)


@pytest.fixture
def release_1(stored_release):
    return stored_release(1)


@pytest.fixture
def tmp_path(request, tmp_path):
    """What a release stored names its folder, so such a test has the same one every time."""
    if "stored_release" not in request.fixturenames:
        yield tmp_path
        return
    folder = Path(f"/tmp/runbridge-test-{digest(request.node.name)}")
    with filelock.FileLock(f"/tmp/runbridge-test-{os.getuid()}-{folder.name[-1]}.lock"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
        shutil.rmtree(folder)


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
    with Proxy(server, unique) as proxy:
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
