"""What the trackers have in common as sources: retries, a cache of what was loaded, and files that come on demand."""

from __future__ import annotations

import hashlib
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any, TypeVar

from bridge.errors import SinkError, TransientError
from bridge.formats.recorded import LiveStore, names_in_path
from bridge.model.own_tags import REPLACES_TAG, RETIRED_TAG, UNFINISHED_TAG
from bridge.parsing import limits
from bridge.parsing.files import File, Folder, parent_of
from bridge.parsing.spool import Spool
from bridge.sinks.pace import retry_seconds
from bridge.support.parsed_cache import ParsedCache

T = TypeVar("T")
Fetch = Callable[[IO[bytes]], None]
"""Writes a file's content."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8
_LARGEST_CACHED_FILE = 2 * limits.MIB


@dataclass(frozen=True)
class Choice:
    """What the command asks of a source."""

    is_excluded: Callable[[str, str], bool]
    """Takes the tracker's address, and a path below it."""
    stamp: str
    """Changes with what is excluded."""
    cache: ParsedCache | None


class Tracker(LiveStore):
    def __init__(self, address: str, choice: Choice) -> None:
        self.address, self.choice = address, choice
        self._dead: str | None = None

    @abstractmethod
    def close(self) -> None: ...

    def takes(self, path: str) -> bool:
        return not self.choice.is_excluded(self.address, path)

    def patiently(self, ask: Callable[[], T]) -> T:
        """Raises OSError, as a file would. After one outage, the rest of the pass does not wait again."""
        deadline, pause = time.monotonic() + retry_seconds(), _FIRST_PAUSE
        while not self._dead:
            try:
                return ask()
            except LaggingError as error:
                if time.monotonic() + pause > deadline:
                    raise OSError(str(error)) from None
            except TransientError as error:
                self._dead = str(error) if time.monotonic() + pause > deadline else None
            except SinkError as error:
                raise OSError(str(error)) from error
            time.sleep(0 if self._dead else pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise ConnectionError(self._dead)


class LaggingError(TransientError):
    """One run's history is shorter than the listing says. Other runs may be whole."""


def is_replaced_or_unfinished(tags: Mapping[str, Any]) -> bool:
    return RETIRED_TAG in tags or UNFINISHED_TAG in tags


def add_predecessors(tags_by_id: dict[str, dict[str, Any]], tags_of: Callable[[str], dict[str, Any]]) -> None:
    """For `first_id`, where runs were asked for by their ids and not listed."""
    while missing := {tags[REPLACES_TAG] for tags in tags_by_id.values() if tags.get(REPLACES_TAG)} - tags_by_id.keys():
        tags_by_id.update({run_id: tags_of(run_id) for run_id in missing})


def first_id(run_id: str, tags_by_id: Mapping[str, Mapping[str, Any]]) -> str:
    """A run that has replaced others keeps the id of the first, so that their copy follows it."""
    for _ in tags_by_id:
        if not (earlier := tags_by_id.get(run_id, {}).get(REPLACES_TAG)):
            break
        run_id = str(earlier)
    return run_id


class RunStore:
    """What one run has loaded: in the cache for the next sync, and in a temporary file for this one."""

    def __init__(self, tracker: Tracker, path: str, private: object) -> None:
        """`private` is something that only a reader of the run knows. The cache is encrypted with it."""
        self._tracker, self._path, self._private, self._cache = tracker, path, private, tracker.choice.cache

    def _key(self, stamp: object) -> bytes:
        return hashlib.sha256(repr((self._private, stamp)).encode()).digest()

    def kept(self, name: str, stamp: object) -> Any:
        return self._cache and self._cache.load(f"live {self._path} {name}", self._key(stamp))

    def keep(self, name: str, stamp: object, value: object) -> None:
        if self._cache:
            self._cache.save(f"live {self._path} {name}", self._key(stamp), value)

    def file(self, name: str, size: int, stamp: str, fetch: Fetch) -> File | None:
        """None if it is excluded, or if its name leads elsewhere."""
        path = f"{self._path}/{name}"
        if "/".join(names_in_path(name)) != name or not self._tracker.takes(path):
            return None
        opener = partial(self._open, name, size, stamp, fetch)
        return File(path, Folder(parent_of(path)), size, stamp=stamp, opener=opener, parsed_cache=self._cache)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _open(self, name: str, size: int, stamp: str, fetch: Fetch) -> IO[bytes]:
        def download() -> None:
            with self._spool.adding(name) as target:
                start = target.tell()
                target.write(kept) if kept is not None else fetch(target)
                if target.tell() - start != size:
                    raise OSError(f"{name} has changed since it was listed")

        if name not in self._spool:
            is_small = size <= _LARGEST_CACHED_FILE
            kept = self.kept(name, stamp) if is_small else None
            self._tracker.patiently(download)
            if is_small and kept is None:
                self.keep(name, stamp, self._spool.open(name).read())
        return self._spool.open(name)
