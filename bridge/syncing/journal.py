"""What this machine remembers of its earlier syncs: when they ran, what failed, and what they have said."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from bridge.commands.options import Options
from bridge.commands.results import Failure, Report
from bridge.model.redaction import redacted_path
from bridge.parsing.files import upwards
from bridge.scan.walk import resolved
from bridge.sinks import Sink
from bridge.support.cache import Cache
from bridge.support.digests import digest

_DAY_SECONDS = 86400


class Journal:
    def __init__(self, cache: Cache, options: Options, sinks: Sequence[Sink], now: float) -> None:
        self._cache, self._options, self._sinks, self._now = cache, options, sinks, now
        self._tops = [resolved(path) for path in options.paths]

    def _key_of_command(self, what: str) -> str:
        options, trackers = self._options, [(sink.name, sink.address) for sink in self._sinks]
        where = [getattr(options, name) for name in ("tracking_uri", "experiment", "project", "entity")]
        return digest(what, list(map(os.path.abspath, options.paths)), options.shard, trackers, where)

    def not_said_before(self, losses: list[str]) -> list[str]:
        """cron mails whatever is printed, so the same command says a thing once for as long as it holds."""
        key = self._key_of_command("said")
        before, now = set(self._cache.get(key) or ()), list(map(digest, losses))
        if before != set(now):
            self._cache.put(key, now)
        return [loss for loss in losses if digest(loss) not in before]

    def said_today(self, report: Report[Any]) -> set[str]:
        """A failure needs someone, so unlike a loss it is said again each day."""
        key, errors = self._key_of_command("failed"), {run.error for run in report.runs if run.error}
        before: dict[str, float] = self._cache.get(key) or {}
        recent = {name: said for name, said in before.items() if 0 <= self._now - said < _DAY_SECONDS}
        if (now := {digest(error): recent.get(digest(error), self._now) for error in errors}) != before:
            self._cache.put(key, now)
        return {error for error in errors if digest(error) in recent}

    def _failures(self, sink: Sink) -> dict[tuple[str, str], Failure]:
        found = (Failure(**entry) for entry in self._cache.below(_prefix_of_failures(sink)) if entry)
        return {(one.path, one.name): one for one in found}

    def record(self, report: Report[Any]) -> None:
        """For a sync that has written."""
        for sink in self._sinks:
            before, prefix = self._failures(sink), _prefix_of_failures(sink)
            failing = {(run.path, run.name): run for run in report if run.to == sink.name and run.error}
            passing = {run.path for run in report if run.to == sink.name and not run.error}
            for place, run in failing.items():
                since = before[place].since if place in before else _as_time(self._now)
                failure = Failure(name=run.name, path=run.path, to=run.to, error=run.error, since=since)
                self._cache.put(f"{prefix}/{digest(place)}", failure.model_dump())
            for place in (place for place in before if place[0] in passing and place not in failing):
                self._cache.put(f"{prefix}/{digest(place)}", None)
            for top in self._tops:
                self._cache.put(_key_of_last_sync(sink, top), _as_time(self._now))

    def last_sync(self) -> str | None:
        """When all of the paths were last synced to all of the trackers, by themselves or with a folder above them."""
        times = [
            max(self._cache.get(_key_of_last_sync(sink, path)) or "" for path in upwards(top))
            for sink in self._sinks
            for top in self._tops
        ]
        return min(times) or None

    def failures(self) -> list[Failure]:
        """The runs below the paths whose last sync failed."""
        tops = {redacted_path(top) for top in self._tops}
        return [
            one
            for sink in self._sinks
            for one in self._failures(sink).values()
            if not tops.isdisjoint(upwards(one.path))
        ]


def _prefix_of_failures(sink: Sink) -> str:
    return digest("failing", sink.name, sink.address)


def _key_of_last_sync(sink: Sink, path: str) -> str:
    return digest("synced", sink.name, sink.address, path)


def _as_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
