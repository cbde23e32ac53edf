"""Matches file names and paths with globs, and with each other."""

from __future__ import annotations

import fnmatch
import glob as globbing
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_NUMBERED = re.compile(r"[^\W\d_]*\d[^\W_]*")
_WILDCARD = re.compile(r"[*?[]")


def family(name: str) -> str:
    """The same for names that differ only in a number or a hash."""
    return _NUMBERED.sub("#", name)


def matcher(globs: Iterable[str], any_case: bool = False) -> Callable[[str], Any]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE if any_case else 0).match


def name_matcher(globs: Iterable[str]) -> Callable[[str], Any]:
    """Ignores case. It is asked about each file of a data set, so simple globs skip the regular expression."""
    lowered = {glob.lower() for glob in globs}
    names = {glob for glob in lowered if not _WILDCARD.search(glob)}
    endings = tuple(glob[1:] for glob in lowered if glob.startswith("*") and not _WILDCARD.search(glob, 1))
    fits_another = matcher(sorted(lowered - names - {f"*{ending}" for ending in endings}))
    return lambda name: (lower := name.lower()) in names or lower.endswith(endings) or fits_another(lower)


def path_matcher(globs: Sequence[str]) -> Callable[[str], Any]:
    """A glob may name a whole path or its end: `*.csv`, `old/*`, `**/tmp`."""
    bare = [re.sub(r"^(\./|\*\*/)|/(\*\*)?$", "", glob) for glob in globs]
    return matcher([*bare, *(f"*/{glob}" for glob in bare)])


def plain_beginnings(glob: str, folder: str) -> Iterator[tuple[str, str]]:
    """Each path that the glob spells out from `folder` before its first wildcard, with the rest of the glob."""
    parts = os.path.expanduser(glob).rstrip("/").split("/")
    for length in range(1, len(parts) + 1):
        if _WILDCARD.search(parts[length - 1]):
            return
        yield os.path.abspath(os.path.join(folder, "/".join(parts[:length]) or "/")), "/".join(["", *parts[length:]])


def absolute_globs(globs: Sequence[str], folders: Sequence[str]) -> list[str]:
    """The globs that read as a path from one of the folders, as a walk meets that path: with its links resolved."""
    return sorted(
        {
            globbing.escape(os.path.realpath(path).rstrip("/")) + rest
            for glob in globs
            for folder in (folders if "/" in glob.rstrip("/") else ())
            for path, rest in plain_beginnings(glob, folder)
            if os.path.lexists(path)
        }
    )
