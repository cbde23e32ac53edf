"""Which release of a library is installed, told without importing it."""

from __future__ import annotations

import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version


def installed(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def minor(release: str) -> tuple[int, ...]:
    """(2, 16) of `2.16.2`."""
    return numbers_of(release)[:2]


def numbers_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:3]))


@cache
def own_version() -> str:
    return installed("runbridge") or ""
