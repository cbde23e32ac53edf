"""What every adapter must make true of a file that is half-written, empty or remote."""

from __future__ import annotations

import contextlib
import os
import posixpath
import random
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pytest

import bridge
from bridge import Adapter, Facts, File, FormatError, Series
from bridge.adapters import registry
from bridge.commands.survey import NoRunError
from bridge.compose.assembly import read_root
from bridge.scan.discovery import discover
from bridge.testing.harness import Harness
from bridge.testing.memory import MemorySink

_FIRST_BYTES, _LAST_BYTES, _CUTS_BETWEEN = 300, 100, 200
_SYNCED_CUTS = 5
_LONG_AGO_SECONDS = 2 * 86400
_SAME_ANYWHERE = {"name", "status", "error", "formats", "params", "tags", "hardware", "sharding", "checkpoint_step"}


class AdapterContract:
    """Subclass it as `TestMyAdapter`, with `adapter` and a fixture `sample` that gives a folder of whole files."""

    adapter: str
    """The name of its entry point."""
    share_of_cuts = 1.0
    """Below 1, each file is cut at fewer places, which is quicker."""

    @pytest.fixture
    def _copy(self, sample: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> _Copy:
        home = tmp_path_factory.mktemp("contract").resolve()
        monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(home / "cache"))
        return _Copy(self.adapter, Path(sample), home / "sample")

    def test_a_cut_file_invents_nothing(self, _copy: _Copy) -> None:
        for file in _copy.files:
            whole = _points_in(_copy.adapter.read(file))
            for size in _copy.cut(file, _sizes_to_try(file.size, self.share_of_cuts)):
                being_written = replace(file, size=size, modified=time.time(), patient=True, cached_head=None)
                invented = _points_in(_copy.read(being_written)) - whole
                assert not invented, f"{_copy.describe(file, size)}, still being written"

                # Nothing tells a last number that lost digits from a whole one, so it may be read, if it is declared.
                left = _copy.read(replace(file, size=size, patient=True, cached_head=None))
                invented = _points_in(left) - whole
                undeclared = [point for point in invented if point.step != left.open_step]
                assert not undeclared, f"{_copy.describe(file, size)} and left so, with open_step={left.open_step}"

    def test_a_file_that_grew_arrives_once(self, _copy: _Copy) -> None:
        at_once = _steps_on(_synced(_copy.folder))
        for file in _copy.files:
            for size in _spread(range(file.size), max(round(_SYNCED_CUTS * self.share_of_cuts), 2)):
                with _copy.shortened(file, size):
                    tracker = _synced(_copy.folder)
                report = tracker.sync()
                assert report.ok, _copy.describe(file, size)
                assert _steps_on(tracker) == at_once, _copy.describe(file, size)
                # Values are left to `verify`, as a coarser twin of the file may have given them first.
                assert [line for run in tracker.verify() for line in run.differences] == [], _copy.describe(file, size)

    def test_an_empty_file_adds_nothing(self, _copy: _Copy) -> None:
        whole = _synced(_copy.folder)
        for file in _copy.files:
            with _copy.shortened(file, 0):
                os.utime(file.path, (file.modified, file.modified))
                _assert_no_traceback(_copy.folder)
                empty = _synced(_copy.folder)
                os.remove(file.path)
                absent = _synced(_copy.folder)
            assert len(empty.runs()) <= max(len(whole.runs()), len(absent.runs())), _copy.describe(file, 0)
            assert not _points_on(empty) - (_points_on(whole) | _points_on(absent)), _copy.describe(file, 0)

    def test_empty_files_make_no_run(self, _copy: _Copy) -> None:
        for path in _copy.paths():
            path.write_bytes(b"")
        assert _synced(_copy.folder).runs() == []
        _copy.settle()
        _assert_no_traceback(_copy.folder)
        assert _synced(_copy.folder).runs() == []

    def test_a_url_gives_the_same_runs(self, _copy: _Copy) -> None:
        memory = pytest.importorskip("fsspec").filesystem("memory")
        url = _in_memory(_copy.folder)
        try:
            for path in _copy.paths():
                memory.pipe(_in_memory(path), path.read_bytes())
                path.touch()  # as new as its upload
            assert _runs_at(url) == _runs_at(_copy.folder.as_posix())
        finally:
            memory.rm(url, recursive=True)


class _Copy:
    """A sample that tests may damage, written long ago."""

    def __init__(self, adapter: str, sample: Path, home: Path) -> None:
        installed = registry.installed()
        assert adapter in installed.adapters, f"no adapter {adapter!r} is installed: {installed.problems}"
        self.adapter: Adapter = installed.adapters[adapter]
        self.folder = shutil.copytree(sample, home / sample.resolve().name, copy_function=shutil.copyfile)
        self.settle()
        entries = (entry for root in discover([self.folder]).roots for entry in root.entries)
        self.files = [entry.file for entry in entries if entry.adapter == adapter]
        assert self.files, f"the adapter {adapter!r} reads no file of a run in {sample}"

    def paths(self) -> list[Path]:
        return sorted(path for path in self.folder.rglob("*") if path.is_file())

    def settle(self) -> None:
        """Backdates the files, so that none counts as still being written."""
        moment = time.time() - _LONG_AGO_SECONDS
        for path in self.paths():
            os.utime(path, (moment, moment))

    @contextlib.contextmanager
    def shortened(self, file: File, size: int) -> Iterator[None]:
        path = Path(file.path)
        content = path.read_bytes()
        path.write_bytes(content[:size])
        yield
        path.write_bytes(content)
        os.utime(path, (file.modified, file.modified))

    def cut(self, file: File, sizes: list[int]) -> Iterator[int]:
        """Truncates the file to each size in turn, and restores it at the end."""
        with self.shortened(file, file.size):
            for size in sorted(sizes, reverse=True):
                os.truncate(file.path, size)
                yield size

    def read(self, file: File) -> Facts:
        """No facts where the adapter raises FormatError."""
        try:
            if not isinstance(self.adapter.claim(file), bridge.Claim):
                self.adapter.recognise(file)
            with contextlib.suppress(FormatError):
                return self.adapter.read(file)
        except Exception as error:
            raise AssertionError(f"{self.describe(file, file.size)}: {error!r}") from error
        return Facts(format="", makes_run=False)

    def describe(self, file: File, size: int) -> str:
        return f"{Path(file.path).relative_to(self.folder)} cut to {size} bytes"


class _Point(NamedTuple):
    key: str
    step: int | None
    value: str
    """As text, in which NaN equals NaN."""


def _sizes_to_try(whole: int, share: float) -> list[int]:
    """Every size near the file's start and end, and a spread of those between."""
    between = range(_FIRST_BYTES, whole - _LAST_BYTES)
    ends = {*range(min(_FIRST_BYTES, whole)), *range(max(whole - _LAST_BYTES, 0), whole)}
    sizes = [*ends, *_spread(between, _CUTS_BETWEEN)]
    return [sizes[at] for at in _spread(range(len(sizes)), round(len(sizes) * share))]


def _spread(sizes: range, count: int) -> list[int]:
    """One from each of `count` equal stretches, by chance, as a fixed stride may hit one place in every row."""
    chance = random.Random(len(sizes))
    bounds = [len(sizes) * number // count for number in range(count + 1)]
    return [chance.choice(sizes[start:end]) for start, end in pairwise(bounds) if start < end]


def _points(histories: list[Series]) -> Counter[_Point]:
    return Counter(
        _Point(series.key, step, repr(value))
        for series in histories
        for step, value in zip(series.steps.tolist(), series.values.tolist(), strict=True)
    )


def _points_in(facts: Facts) -> Counter[_Point]:
    """Abandoned points count, as they were the history until the restart was written."""
    points = _points([*facts.series, *facts.abandoned, *filter(None, [facts.best])])
    points.update(point._replace(step=None) for point in _points(facts.scores).elements())
    return sum(map(_points_in, facts.earlier), points)


def _synced(folder: Path) -> Harness:
    """A new tracker after one sync, which may have found no run, or a damaged one."""
    tracker = Harness(MemorySink(), folder)
    with contextlib.suppress(NoRunError):
        tracker.sync()
    return tracker


def _assert_no_traceback(folder: Path) -> None:
    """A sync shows an unexpected exception only as its run's error, like a FormatError."""
    for root in discover([folder]).roots:
        assert (root.errors, read_root(root).traceback) == ([], None)


def _histories_on(tracker: Harness) -> list[list[Series]]:
    return [
        list(tracker.sink.read_points(run, dict.fromkeys(run.metric_keys, "step")).values()) for run in tracker.runs()
    ]


def _points_on(tracker: Harness) -> Counter[_Point]:
    return _points([series for history in _histories_on(tracker) for series in history])


def _steps_on(tracker: Harness) -> list[list[tuple[str, list[int]]]]:
    return sorted(sorted((one.key, one.steps.tolist()) for one in history) for history in _histories_on(tracker))


def _in_memory(path: Path) -> str:
    """The whole path is kept, as a run may be named after any folder above it."""
    return "memory://" + "/".join(path.parts[1:])


def _runs_at(top: str) -> dict[tuple[str, str], dict[str, Any]]:
    return {
        (posixpath.relpath(run.path, top), run.name): {
            **{name: repr(getattr(run, name)) for name in _SAME_ANYWHERE},
            "points": _points(list(run.metrics.values())),
        }
        for run in bridge.read(top)
    }
