"""Finds adapters through entry points. The built-in ones register like any other."""

from __future__ import annotations

import inspect
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bridge.adapters.base import Adapter
from bridge.support.digests import digest

# Never add to these: what a later built-in adapter reads must not change the id of a run that exists.
_RELEASE_1 = frozenset(
    {
        "chronos",
        "fiddle",
        "huggingface",
        "logs",
        "orbax",
        "record",
        "safetensors",
        "settings",
        "tensorboard",
        "torch-dcp",
    }
)


class Installed(NamedTuple):
    adapters: dict[str, Adapter]
    """Other packages' come first, so that one can take a file over from a general built-in one."""
    newer: set[str]
    """The built-in ones that release 1 lacked."""
    problems: list[str]
    version: str
    """Changes whenever the same files might be read differently, so that nothing cached outlives an upgrade."""


@cache
def installed() -> Installed:
    adapters, problems = {}, []
    points = sorted(entry_points(group="runbridge.adapters"), key=lambda one: (_is_built_in(one.value), one.name))
    # An install from git, or an editable one, keeps its version number from one change to the next.
    sources = set(Path(__file__).parents[1].rglob("*.py"))
    for point in points:
        try:
            adapters[point.name] = point.load()()
            sources.update(Path(inspect.getfile(type(adapters[point.name]))).parent.glob("*.py"))
        except Exception as error:
            problems.append(f"the adapter {point.name!r} cannot be loaded, so its files are not read ({error})")
    versions = [package.version for package in dict.fromkeys(point.dist for point in points) if package]
    stamps = sorted((str(path), status.st_size, status.st_mtime_ns) for path in sources for status in [path.stat()])
    newer = {point.name for point in points if _is_built_in(point.value)} - _RELEASE_1
    version = digest(list(adapters), versions, stamps, bool(find_spec("tensorstore")))
    return Installed(adapters, newer, problems, version)


def _is_built_in(target: str) -> bool:
    return target.startswith("bridge.")
