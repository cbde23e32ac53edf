"""The contract suite, over every sink and every way to reach MLflow."""

import contextlib

import pytest

from bridge import Destination, Limits
from bridge.sinks.mlflow import MlflowSink
from bridge.sinks.wandb import WandbSink
from bridge.testing import MemorySink, SinkContract
from tests import services

LIKE_MLFLOW = Limits(param_chars=6000, tag_chars=5000, typed_values=False, params_can_change=False)
LIKE_WANDB = Limits(tags_are_params=True, chart_names=True, key_is_id=True)


@contextlib.contextmanager
def opened(sink):
    sink.open()
    with contextlib.closing(sink):
        yield sink


class TestMemory(SinkContract):
    @pytest.fixture(params=[Limits(), LIKE_MLFLOW, LIKE_WANDB], ids=["plain", "like mlflow", "like wandb"])
    def sink(self, request):
        return MemorySink(request.param)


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


class TestMlflowServer(SinkContract):
    @pytest.fixture
    def sink(self, server):
        with opened(MlflowSink(Destination(server))) as sink:
            yield sink


class TestMlflowServerThroughTheClient(SinkContract):
    """The way that is left where MLflow changes the helpers that the quick one uses."""

    @pytest.fixture
    def sink(self, server, monkeypatch):
        monkeypatch.setattr("bridge.sinks.mlflow.server.can_call_directly", lambda: False)
        with opened(MlflowSink(Destination(server))) as sink:
            yield sink


class TestWandb(SinkContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sink(cls):
        with services.wandb_standin() as standin, pytest.MonkeyPatch.context() as patch:
            patch.setenv("WANDB_BASE_URL", standin.url)
            with opened(WandbSink(Destination())) as sink:
                yield sink
