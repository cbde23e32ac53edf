"""Finds the run that a command under `runbridge run` has written, by its folders and its times."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

from bridge.model.job import Start
from bridge.parsing.file_names import start_number
from bridge.parsing.files import SETTLE_SECONDS, upwards
from bridge.scan.roots import Home, Join, Root
from bridge.scan.sketches import Sketches
from bridge.scan.walk import resolved
from bridge.support.digests import short

_WROTE_IT = "its command has written the run's files"


class Commands:
    def __init__(self, logs: list[Root], roots: list[Root], sketches: Sketches) -> None:
        """`logs` are consoles of any kind, the oldest first."""
        self._sketches = sketches
        firsts = {log: log.entries[0] for log in logs}
        ours = (log for log, entry in firsts.items() if start_number(entry.file.name, entry.file.folder.names))
        self._starts: dict[Root, Start] = {log: one for log in ours if (one := sketches.beginning(firsts[log]).start)}
        self._below: dict[str, list[Root]] = defaultdict(list)
        for root in roots if self._starts else ():
            for folder in {*upwards(root.path), *(root.real(entry.claim.root) for entry in root.entries)}:
                self._below[short(folder)].append(root)

    def __contains__(self, log: Root) -> bool:
        return log in self._starts

    def may_have_written(self, log: Root, root: Root) -> bool:
        """Not a run that was at rest before the command began. Some file systems keep only whole seconds."""
        return log not in self or root.modified >= math.floor(self._starts[log].time)

    def only_output(self, logs: list[Root]) -> dict[Root, Home]:
        """The one run in the folders that it named, or else in its own."""
        homes = {}
        for log in filter(self._starts.__contains__, logs):
            runs = self._named_by(log) or self._written_in(log, [short(resolved(log.folder))])
            runs = self._while_it_ran(log, runs) or runs
            if len(runs) == 1:
                homes[log] = runs[0], _WROTE_IT
        return homes

    def last_output(self, logs: list[Root]) -> dict[Root, Home]:
        """Of several trainings, the last has the command's end."""
        named = {log: self._named_by(log) for log in logs if log in self}
        return {log: (max(runs, key=lambda root: root.modified), _WROTE_IT) for log, runs in named.items() if runs}

    def joins(self, logs: list[Root]) -> Iterator[Join]:
        """For consoles without a run: the attempts of a requeued job, and a log that the command itself kept."""
        by_job: dict[object, list[Root]] = defaultdict(list)
        for log in self._starts:
            if job := self._sketches.beginning(log.entries[0]).job_id:
                by_job[log.folder, job].append(log)
        for earlier, later in chain.from_iterable(map(pairwise, by_job.values())):
            if self._starts[later].is_requeued and (earlier in logs or later in logs):
                yield Join(earlier, later, "it is the same job, requeued")
        others: dict[str, list[Root]] = defaultdict(list)
        for log in (log for log in logs if self._starts and log not in self):
            for folder in upwards(log.folder):
                others[folder].append(log)
        for log in self._starts:
            written = [other for other in others[log.folder] if self.may_have_written(log, other)]
            if len(own := self._while_it_ran(log, written) or written) == 1:
                yield Join(log, own[0], "it is the only other log that was written in the command's folder")

    def _named_by(self, log: Root) -> list[Root]:
        return self._written_in(log, self._starts[log].outputs)

    def _written_in(self, log: Root, folders: list[str]) -> list[Root]:
        runs = dict.fromkeys(root for folder in folders for root in self._below.get(folder, ()))
        return [root for root in runs if self.may_have_written(log, root) and not self._began_after(log, root)]

    def _while_it_ran(self, log: Root, runs: list[Root]) -> list[Root]:
        """A quick rerun may have written the next within the slack, so the end itself is tried first."""
        ended = self._starts[log].ended or math.inf
        found = ([root for root in runs if root.modified <= ended + slack] for slack in (1, SETTLE_SECONDS))
        return next(filter(None, found), [])

    def _began_after(self, log: Root, root: Root) -> bool:
        first = min((one.span[0] for one in self._sketches.beginnings_of(root) if one.span), default=0)
        return first > (self._starts[log].ended or math.inf)
