"""One tracker during one pass over the folders: its listings, locks, retries and health."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bridge.errors import LimitLearntError, SinkError, Stopped, TerminalError, TransientError
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.model.own_tags import RETIRED_TAG
from bridge.sinks import RemoteRun, Sink
from bridge.sinks.pace import retry_seconds
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.support.locks import locked, machine_lock_file
from bridge.syncing.groups import Groups
from bridge.syncing.ledger import is_surely_deleted
from bridge.syncing.relatives import RELATING_TAGS, links, members_by_group, unlinked
from bridge.syncing.remembered import SentRuns

T = TypeVar("T")

_log = logging.getLogger("runbridge")
_MOST_FAILURES_IN_A_ROW = 3
_MOST_LIMITS_LEARNT = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8
_LONGEST_RETRY_AFTER = 120
_LOCK_STRIPES = 512


def _cause(error: Exception) -> str:
    if isinstance(error, SinkError):
        return str(error)
    _log.debug("unexpected failure", exc_info=error)
    return f"unexpected {type(error).__name__}: {error} (--verbose shows where)"


class Connection:
    """Whatever the sink raises is this tracker's failure, and ends no other's sync."""

    def __init__(self, sink: Sink, writes: bool, cache: Cache, stop: threading.Event) -> None:
        self.sink, self.writes, self._stop = sink, writes, stop
        self.sent, self._cache = SentRuns(sink, cache), cache
        self._retry_seconds = retry_seconds()
        self._dead: str | None = None
        """Why the tracker is given up for the rest of this pass."""
        self._failures_in_a_row = 0
        self._opened = False
        self._listings: dict[str, Listing | str] = {}
        """For each collection, its listing or why there is none."""
        self._glimpses: dict[str, Listing] | None = None
        """For each collection that has runs of runbridge's, a listing of those alone. It is only searched."""
        self._in_use: dict[str, None] = {}
        self._groups: dict[str, Groups] = {}
        self._written: dict[str, RemoteRun] = {}
        self._setup, self._writer = threading.RLock(), threading.Lock()
        self._yet_to_write: set[int] = set()
        """The threads that hold `_writer`, or wait for it."""
        self._cleanup = contextlib.ExitStack()

    def message(self, error: Exception) -> str:
        return f"{self.sink.name} ({self.sink.address}): {_cause(error)}"

    def check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def open(self) -> None:
        with self._setup:
            if not self._opened and not self._dead:
                try:
                    if self.writes and self.sink.limits.lock_file:
                        self._cleanup.enter_context(locked(self.sink.limits.lock_file, self.check_stop))
                    self._cleanup.callback(self.sink.close)
                    self._retrying(self.sink.open, self._retry_seconds / 3)
                    self._opened = True
                except Exception as error:
                    self._dead = _cause(error)
        if self._dead:
            raise TerminalError(self._dead)

    def close(self) -> None:
        with self._ignoring_failures():
            self._cleanup.close()

    def closing_lines(self) -> tuple[list[str], list[str]]:
        """The sink's announcements, and where to see the runs."""
        with self._ignoring_failures():
            directions = (line for name in list(self._in_use)[:10] for line in self.sink.directions(name))
            return self.sink.announcements(), list(dict.fromkeys(directions))
        return [], []

    @contextlib.contextmanager
    def _ignoring_failures(self) -> Iterator[None]:
        """For what comes after the tracker has confirmed the runs."""
        try:
            yield
        except Exception:
            _log.debug("%s failed after the sync", self.sink.name, exc_info=True)

    def listing(self, collection: str) -> Listing:
        """Like `look_into`, and notes the collection as one that the report links to."""
        self._in_use[collection] = None
        return self.look_into(collection)

    def look_into(self, collection: str) -> Listing:
        self.open()
        with self._setup:
            if collection not in self._listings:
                # A tracker that has not answered yet gets less time: a wrong address should fail soon.
                patience = self._retry_seconds / (1 if self._listings else 3)
                try:
                    self._listings[collection] = self._retrying(partial(self._list, collection), patience)
                except Exception as error:
                    self._listings[collection] = _cause(error)
                    self._dead = self._dead or (str(error) if isinstance(error, TransientError) else None)
        found = self._listings[collection]
        if isinstance(found, str):
            raise TerminalError(found)
        return found

    def place_for_new_runs(self, collection: str, is_named: bool) -> str:
        place_for = getattr(self.sink, "place_for_new_runs", None)
        if place_for is None:
            return collection
        with contextlib.suppress(TerminalError):  # so that a tracker that is down is asked only once
            self.look_into(collection)
        with self._setup:
            return str(self._retrying(partial(place_for, collection, is_named), self._retry_seconds))

    def groups(self, listing: Listing) -> Groups:
        with self._setup:
            return self._groups.setdefault(listing.collection, Groups(listing, self.check_stop))

    def note_written(self, run: RemoteRun, name: str | None, tags: Mapping[str, str | None]) -> None:
        """A listing may lag, so the pass remembers those tags by which runs find each other."""
        own = {key: value for key, value in (run.tags | dict(tags)).items() if key in RELATING_TAGS and value}
        brief = replace(run, name=name or run.name, tags=own, params={}, metric_keys=frozenset(), summary={})
        self._written[run.id] = brief

    def note_replaced(self, run: RemoteRun) -> None:
        self.note_written(run, None, {RETIRED_TAG: run.collection})

    def _runs_now(self, listings: Iterable[Listing]) -> list[RemoteRun]:
        return list(({run.id: run for one in listings for run in one.by_id.values()} | self._written).values())

    def relate_runs(self, is_one_of_several: bool) -> None:
        """Completes the groups' parents, and links runs to those that they started from.

        Where several syncs share the work, each looks again, so that the last to end ranks the runs of all.
        """
        if self._dead or not self.writes:
            return
        for listing in self.open_listings().values() if self.sink.limits.groups == "parent" else ():
            with self._ignoring_failures(), contextlib.ExitStack() as turn:
                runs = self._runs_now([listing])
                if is_one_of_several and members_by_group(self._written.values()):
                    turn.enter_context(locked(machine_lock_file(f"{self.sink.name}-groups"), self.check_stop))
                    runs = list(self.sink.find_runs(listing.collection))
                self.groups(listing).complete_parents([run for run in runs if run.collection == listing.collection])
        with self._ignoring_failures():
            is_new_child = any(
                run.id in self._written for run in unlinked(self._runs_now(self.open_listings().values()))
            )
            listings = self.every_listing("") if is_new_child else (self._glimpses or {}) | self.open_listings()
            runs = self._runs_now(listings.values())
            for child, tags in links(children, runs) if (children := unlinked(runs)) else ():
                self._retrying(partial(self.sink.set_tags, child, tags), self._retry_seconds)

    def _list(self, collection: str) -> Listing:
        runs = self.sent.caught_up(collection, list(self.sink.find_runs(collection)))
        listing = self._listing_of(collection, runs)
        if self.writes:
            self.sent.hand_to_ledger(collection, {run.id for run in runs})
        return listing

    def _listing_of(self, collection: str, runs: list[RemoteRun]) -> Listing:
        # Only a write can show that a run which the cache alone knows was deleted.
        gone = [run for run in self.sent.unlisted(collection, runs) if self.writes or is_surely_deleted(run)]
        return Listing(self.sink, collection, runs, gone, volatile=self.writes and not self.sink.limits.lock_file)

    def open_listings(self) -> dict[str, Listing]:
        with self._setup:
            return {name: listing for name, listing in self._listings.items() if isinstance(listing, Listing)}

    def every_listing(self, besides: str) -> dict[str, Listing]:
        """Asks the tracker once for runbridge's runs in other collections. `besides` is one that has been listed."""
        with self._setup:
            if self._glimpses is None:
                found = defaultdict(list)
                with contextlib.suppress(TerminalError):  # other people's experiments may be closed to this login
                    for run in getattr(self.sink, "find_sent_elsewhere", lambda _: [])(besides):
                        found[run.collection].append(run)
                self._glimpses = {}
                for name in found.keys() - self._listings.keys():
                    with contextlib.suppress(TerminalError):
                        self._glimpses[name] = self._listing_of(name, found[name])
            return self._glimpses | self.open_listings()

    def _key_of_home(self, disk: DiskRun) -> str:
        return digest("home", self.sink.name, self.sink.address, disk.location, length=32)

    def note_home(self, disk: DiskRun, collection: str) -> None:
        """Spares the next sync the search through all collections."""
        self._cache.put(self._key_of_home(disk), collection, stamp="hint")

    def listings_that_may_have(self, disk: DiskRun, besides: str) -> Iterator[Listing]:
        noted = self._cache.get(self._key_of_home(disk), stamp="hint")
        if noted not in (None, besides):
            with contextlib.suppress(TerminalError):
                yield self.look_into(noted)
        for name, listing in sorted(self.every_listing(besides).items()):
            if name not in (noted, besides) and listing.may_have(disk):
                yield self.look_into(name)

    def write_ledgers(self) -> list[str]:
        """Returns a warning for each that could not be written. The next sync tries again."""
        warnings = []
        for collection, ledger in () if self._dead or not self.writes else self.sent.ledgers.items():
            try:
                self._retrying(partial(ledger.write, self.check_stop), self._retry_seconds)
            except Exception as error:
                warnings.append(f"cannot write the ledger of {collection!r}: {self.message(error)}")
        return warnings

    @contextlib.contextmanager
    def guard(self, disks: Sequence[DiskRun], moving: bool) -> Iterator[None]:
        """Keeps this machine's other syncs, and this one's other threads, away from a folder and its copies."""
        disk = disks[0]
        with contextlib.ExitStack() as held:
            if self.sink.limits.lock_file:
                held.enter_context(self._turn())
            elif self.writes:
                # The names omit the address, since one server has several. A lock shared by chance only means a wait.
                names = [*(["moves"] if moving else []), str(int(digest(disk.location), 16) % _LOCK_STRIPES)]
                with contextlib.suppress(OSError):  # a folder has one inode under all its mount points
                    names.append(f"inode-{os.stat(disk.root.path).st_ino % _LOCK_STRIPES}")
                names += sorted(
                    {f"began-{int(mark, 16) % _LOCK_STRIPES}" for one in disks for mark in one.beginnings[:1]}
                )
                for name in names:
                    held.enter_context(locked(machine_lock_file(f"{self.sink.name}-{name}"), self.check_stop))
            yield

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        self._yet_to_write.add(threading.get_ident())
        try:
            with self._writer:
                yield
        finally:
            self._yet_to_write.discard(threading.get_ident())

    @contextlib.contextmanager
    def writing_one_run(self) -> Iterator[None]:
        """Call it within `guard`. It lets the next folder write before a database commits, to share the commit."""
        surrounding = getattr(self.sink, "writing_one_run", lambda _: contextlib.nullcontext())
        with contextlib.ExitStack() as afterwards, surrounding(lambda: bool(self._yet_to_write)):
            yield
            if self.sink.limits.lock_file:
                self._yet_to_write.discard(threading.get_ident())
                self._writer.release()
                afterwards.callback(self._writer.acquire)

    def attempt(self, work: Callable[[], T], progress: Callable[[], object] = lambda: None) -> T:
        """Retries one folder's work. Where the fault turns out to be the tracker's, no other folder waits for it."""
        self.open()
        try:
            result = self._retrying(work, self._retry_seconds, progress)
        except TransientError as error:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW or not self._answers():
                self._dead = self._dead or str(error)
            raise
        self._failures_in_a_row = 0
        return result

    def _answers(self) -> bool:
        try:
            for collection in list(self._listings)[:1]:
                self.sink.find_runs(collection, digest("nowhere"))
        except SinkError:
            return False
        return True

    def _retrying(self, work: Callable[[], T], patience: float, progress: Callable[[], object] = lambda: None) -> T:
        """Gives up after `patience` seconds in which `progress` has not changed."""
        deadline, reached, pause = None, progress(), _FIRST_PAUSE
        seconds_asked_for, limits_learnt = 0.0, 0
        while True:
            self.check_stop()
            if self._dead:
                raise TerminalError(self._dead)
            try:
                return work()
            except LimitLearntError as error:
                if (limits_learnt := limits_learnt + 1) > _MOST_LIMITS_LEARNT:
                    raise TerminalError(str(error)) from None
                _log.debug("%s: %s; planning again", self.sink.name, error)
            except TransientError as error:
                if deadline is None or progress() != reached:
                    deadline, reached, pause = time.monotonic() + patience, progress(), _FIRST_PAUSE
                wait = pause * random.uniform(0.5, 1) if error.retry_after is None else max(error.retry_after, 0.01)
                # A server that names its wait is obeyed a little beyond the deadline.
                seconds_asked_for += error.retry_after or 0
                excused = bool(error.retry_after) and seconds_asked_for <= min(_LONGEST_RETRY_AFTER, 4 * patience)
                if time.monotonic() + wait > deadline and not excused:
                    raise
                _log.debug("%s: %s; asking again in %.1f s", self.sink.name, error, wait)
                self._stop.wait(wait)
                pause = min(pause * 2, _LONGEST_PAUSE)
