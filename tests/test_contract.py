"""The contract suite, over every sink and every way to reach MLflow. Where the storage is the same, a part of it."""

import functools

import pytest

from bridge import Destination, Limits
from bridge.sinks.mlflow import MlflowSink
from bridge.sinks.wandb import WandbSink
from bridge.testing import MemorySink, SinkContract
from tests import services
from tests.helpers import LIKE_A_SERVER, LIKE_MLFLOW, LIKE_WANDB, opened


def only(*words):
    """The tests whose names have none of the words are left to the long form."""

    def marked(contract):
        for name in (name for name in dir(contract) if name.startswith("test_")):
            if not any(word in name for word in words):
                inherited = getattr(contract, name)
                own = functools.wraps(inherited)(lambda *args, _test=inherited, **more: _test(*args, **more))
                setattr(contract, name, pytest.mark.long(own))
        return contract

    return marked


class WithOneKindOfKill(SinkContract):
    """A replacement takes seconds there."""

    @pytest.mark.parametrize(
        "when", ["after", *(pytest.param(one, marks=pytest.mark.long) for one in ("before", "midway"))]
    )
    def test_each_call_of_a_mend_fails_in_turn(self, tracker, mends, when):
        super().test_each_call_of_a_mend_fails_in_turn(tracker, mends, when)


@pytest.mark.slow
class TestMemory(SinkContract):
    @pytest.fixture(
        params=[Limits(), LIKE_MLFLOW, LIKE_A_SERVER, LIKE_WANDB],
        ids=["plain", "like mlflow", "like a server", "like wandb"],
    )
    def sink(self, request):
        return MemorySink(request.param)


@pytest.mark.slow
class TestMlflowOnSqlite(SinkContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sink(cls, tmp_path_factory):
        uri = f"sqlite:///{tmp_path_factory.mktemp('contract')}/mlflow.db"
        with opened(MlflowSink(Destination(uri))) as sink:
            yield sink


class TestMlflowOnPostgres(SinkContract):
    @pytest.fixture
    def sink(self, postgres_uri):
        with opened(MlflowSink(Destination(postgres_uri))) as sink:
            yield sink


class TestMlflowOnMariadb(SinkContract):
    @pytest.fixture
    def sink(self, mariadb_uri):
        with opened(MlflowSink(Destination(mariadb_uri))) as sink:
            yield sink


@only("arrives_whole", "files", "attachments_are_sent", "deleted_the_run", "a_mend_keeps")
class TestMlflowServerWithS3AndBasicAuth(SinkContract):
    @pytest.fixture
    def sink(self, guarded_server):
        with opened(MlflowSink(Destination(guarded_server))) as sink:
            yield sink


@pytest.mark.any_server
class TestMlflowServer(WithOneKindOfKill):
    @pytest.fixture
    def sink(self, server):
        with opened(MlflowSink(Destination(server))) as sink:
            yield sink


@only(
    "arrives_whole",
    "long_values",
    "went_on",
    "attachments_are_sent",
    "the_run",
    "make_one_group",
    "moved",
    "a_mend_keeps",
    "resend",
)
class TestMlflowServerThroughTheClient(SinkContract):
    """The way that is left where MLflow changes the helpers that the quick one uses."""

    @pytest.fixture
    def sink(self, server, monkeypatch):
        monkeypatch.setattr("bridge.sinks.mlflow.rest.is_possible", lambda: False)
        with opened(MlflowSink(Destination(server))) as sink:
            yield sink


@pytest.mark.slow
class TestWandb(WithOneKindOfKill):
    @pytest.fixture(scope="class")
    @classmethod
    def sink(cls):
        with services.wandb_standin() as standin, pytest.MonkeyPatch.context() as patch:
            patch.setenv("WANDB_BASE_URL", standin.url)
            with opened(WandbSink(Destination())) as sink:
                yield sink
