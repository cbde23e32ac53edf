"""Runs the sink contract on a real account: `python -m runbridge.testing mlflow` or `wandb`.

Each test makes an experiment or a project of its own, which is deleted after it. No other is written to.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from bridge.sinks import Destination, Sink
from bridge.sinks.registry import load_sinks
from bridge.testing.contract import SinkContract
from bridge.testing.harness import Harness

_TRACKER = "RUNBRIDGE_CHECKED_TRACKER"


class TestAccount(SinkContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sink(cls) -> Iterator[Sink]:
        (sink,) = load_sinks([os.environ[_TRACKER]], Destination())
        sink.open()
        with contextlib.closing(sink):
            yield sink

    @pytest.fixture(autouse=True)
    def _clean_up(self, sink: Any, tracker: Harness) -> Iterator[None]:
        yield
        for collection in tracker.collections:
            sink.delete_collection(collection)


def main(arguments: list[str]) -> int:
    """Further arguments are pytest's."""
    if arguments[:1] not in (["mlflow"], ["wandb"]):
        print("usage: python -m runbridge.testing mlflow|wandb [pytest's options]")
        return 2
    os.environ[_TRACKER] = arguments[0]
    alone = ["-c", os.devnull, "--rootdir", str(Path(__file__).parent), "--noconftest", "-p", "no:cacheprovider"]
    return int(pytest.main([__file__, *alone, "--import-mode=importlib", "--tb=short", *arguments[1:]]))
