"""Finds adapters through entry points. The built-in ones register like any other, but are imported only when asked."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bridge.adapters.base import Adapter
from bridge.support.cache import Cache
from bridge.support.digests import digest, md5_of

_PACKAGE = Path(__file__).parents[1]
_NOT_READING = "actions.py cli.py callbacks commands identity pages running sinks support syncing testing viewer"


class Traits(NamedTuple):
    """An adapter's attributes, by which it is chosen for a file."""

    patterns: Sequence[str] = ()
    needs_a_run: bool = False
    is_last_resort: bool = False
    reads_any_name: bool = False
    reads_beginnings: bool = False
    names_predecessors: bool = False


class Installed:
    def __init__(self, points: Sequence[EntryPoint]) -> None:
        """Other packages' adapters come first, so that one can take a file over from a general built-in one."""
        self._points = {one.name: one for one in sorted(points, key=lambda one: (_is_built_in(one), one.name))}
        self._loaded: dict[str, Adapter | None] = {}
        self.problems: list[str] = []
        plugins = [name for name, point in self._points.items() if not _is_built_in(point) and self.adapter(name)]
        self._sources = {os.path.join(top, name) for top, _, names in os.walk(_PACKAGE) for name in _modules(names)}
        for folder in (os.path.dirname(inspect.getfile(type(self.adapter(name)))) for name in plugins):
            self._sources.update(os.path.join(folder, name) for name in _modules(os.listdir(folder)))
        # An install from git, or an editable one, keeps its version number from one change to the next.
        stamps = sorted((path, stat.st_size, stat.st_mtime_ns) for path in self._sources for stat in [os.stat(path)])
        versions = [package.version for package in dict.fromkeys(point.dist for point in points) if package]
        self.version = digest(list(self._points), plugins, versions, stamps, bool(find_spec("tensorstore")))
        """Changes whenever the same files might be read differently, so that nothing cached outlives an upgrade."""

    def adapter(self, name: str) -> Adapter | None:
        """None for one that cannot be loaded."""
        if name not in self._loaded:
            try:
                self._loaded[name] = self._points[name].load()()
            except Exception as error:
                self._loaded[name] = None
                self.problems.append(f"the adapter {name!r} cannot be loaded, so its files are not read ({error})")
        return self._loaded[name]

    @cached_property
    def adapters(self) -> dict[str, Adapter]:
        return {name: adapter for name in self._points if (adapter := self.adapter(name))}

    def traits(self, store: Cache | None) -> dict[str, Traits]:
        """From the cache where it has them, so that a sync which reads nothing imports no adapter."""
        if store and (known := store.get("adapters", self.version)):
            return {name: Traits(*fields) for name, fields in known.items()}
        traits = {
            name: Traits._make(getattr(adapter, field, False) for field in Traits._fields)
            for name, adapter in self.adapters.items()
        }
        if store and not self.problems:
            store.put("adapters", traits, self.version)
        return traits

    @cached_property
    def reader_digest(self) -> str:
        """Like `version`, but of the code that reads, and the same on every machine that has that code."""
        others = tuple(os.path.join(_PACKAGE, name) for name in _NOT_READING.split())
        reading = (Path(path) for path in self._sources if not path.startswith(others))
        return digest(sorted(md5_of(path.read_bytes()) for path in reading), length=6)


@cache
def installed() -> Installed:
    return Installed(list(entry_points(group="runbridge.adapters")))


def reader_digest() -> str:
    return installed().reader_digest


def _modules(names: list[str]) -> list[str]:
    return [name for name in names if name.endswith(".py")]


def _is_built_in(point: EntryPoint) -> bool:
    return point.value.startswith("bridge.")
