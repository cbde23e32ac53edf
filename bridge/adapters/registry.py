"""Finds adapters through entry points. The built-in ones register like any other."""

from __future__ import annotations

import inspect
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bridge.adapters.base import Adapter
from bridge.support.digests import digest, md5_of

_NOT_READING = "actions.py cli.py callbacks commands identity pages running sinks support syncing testing viewer"


class Installed(NamedTuple):
    adapters: dict[str, Adapter]
    """Other packages' come first, so that one can take a file over from a general built-in one."""
    problems: list[str]
    version: str
    """Changes whenever the same files might be read differently, so that nothing cached outlives an upgrade."""
    sources: list[Path]
    """The files of the code that reads, the plugins' included."""


@cache
def installed() -> Installed:
    adapters, problems = {}, []
    points = sorted(entry_points(group="runbridge.adapters"), key=lambda one: (_is_built_in(one.value), one.name))
    # An install from git, or an editable one, keeps its version number from one change to the next.
    package = Path(__file__).parents[1]
    sources = set(package.rglob("*.py"))
    for point in points:
        try:
            adapters[point.name] = point.load()()
            sources.update(Path(inspect.getfile(type(adapters[point.name]))).parent.glob("*.py"))
        except Exception as error:
            problems.append(f"the adapter {point.name!r} cannot be loaded, so its files are not read ({error})")
    versions = [package.version for package in dict.fromkeys(point.dist for point in points) if package]
    stamps = sorted((str(path), status.st_size, status.st_mtime_ns) for path in sources for status in [path.stat()])
    version = digest(list(adapters), versions, stamps, bool(find_spec("tensorstore")))
    others = [package / name for name in _NOT_READING.split()]
    reading = [path for path in sorted(sources) if not any(map(path.is_relative_to, others))]
    return Installed(adapters, problems, version, reading)


@cache
def reader_digest() -> str:
    """Like `Installed.version`, but the same on every machine that has the same code."""
    return digest(sorted(md5_of(path.read_bytes()) for path in installed().sources), length=6)


def _is_built_in(target: str) -> bool:
    return target.startswith("bridge.")
