"""Reads a root's files, each at most once, and keeps track of the damaged ones."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from bridge.adapters import Role
from bridge.errors import CutShortError, FormatError
from bridge.formats.recorded import names_in_path
from bridge.model import Facts
from bridge.model.piece import Piece, Trust
from bridge.parsing.checkpoint_names import split_at_checkpoint
from bridge.parsing.files import is_url
from bridge.parsing.text import UNDECODABLE
from bridge.scan.roots import Entry, Root, recency
from bridge.support.words import cause_of, listed

_RECENT_SNAPSHOTS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Piece):
    """A piece, with the file that it was read from."""

    entry: Entry
    companions: list[Source] = field(default_factory=list)
    """For a console log's job: the same job as other logs have it, such as its errors or another rank."""

    @classmethod
    def of(cls, entry: Entry, facts: Facts, number: int = 0) -> Source:
        trust = Trust.PRINTED if entry.claim.role is Role.CONSOLE else Trust.LOGGED
        return cls(facts, entry.file.path, number, entry.file.modified, trust, entry=entry)

    @property
    def checkpoint(self) -> str | None:
        return self.entry.claim.checkpoint

    @property
    def scored_step(self) -> int | None:
        """That of the checkpoint that its scores are of: the one that it names, or lies in."""
        named = split_at_checkpoint(names_in_path(self.facts.evaluates or ""))[1]
        return self.entry.claim.step if named is None else named


class Damage(NamedTuple):
    entry: Entry
    cause: str
    half_written: bool


class Sources:
    def __init__(self, root: Root) -> None:
        self.root = root
        self.damaged: list[Damage] = []
        self.uncommitted: set[str | None] = set()
        """The checkpoints that are incomplete."""
        self.covered: dict[str, list[Entry]] = defaultdict(list)
        """For a snapshot's path, the older snapshots that it was seen to hold."""
        self.errors = list(root.errors)
        """About files that may be whole, but could not be read. Without them, the run is not known."""
        self.denied = False
        """Some weights could not be read for lack of permission."""
        self._read: dict[str, Source | None] = {}

    def read(self, entry: Entry) -> Source | None:
        path = entry.file.path
        if path not in self._read:
            self._read[path] = None
            try:
                self._read[path] = Source.of(entry, _facts(entry))
            except FileNotFoundError:
                self.damaged.append(Damage(entry, "it was removed while being read", True))
            except FormatError as error:
                self.damaged.append(Damage(entry, str(error), isinstance(error, CutShortError) and entry.file.fresh))
            except OSError as error:
                # Libraries often save weights so that only the owner can read them, and a run does without.
                if isinstance(error, PermissionError) and entry.claim.role is Role.WEIGHTS and not is_url(path):
                    self.damaged.append(Damage(entry, cause_of(error), False))
                    self.denied = True
                else:
                    self.errors.append(f"{path}: cannot be read ({cause_of(error)})")
        return self._read[path]

    @property
    def uncommitted_names(self) -> list[str]:
        return sorted(posixpath.basename(path) for path in self.uncommitted if path)

    @property
    def all_read(self) -> list[Source]:
        return [source for source in self._read.values() if source]

    def was_read(self, entry: Entry) -> bool:
        return entry.file.path in self._read

    def histories(self) -> list[Source]:
        """Every file with a history, but for snapshots that a later one holds, and uncommitted checkpoints."""
        found: list[Source] = []
        snapshots: list[Entry] = []
        for entry in sorted(self.root.histories, key=lambda entry: (-recency(entry), entry.file.path)):
            if newer := next((newer for newer in snapshots[-_RECENT_SNAPSHOTS:] if _covers(newer, entry)), None):
                self.covered[newer.file.path].append(entry)
            elif source := self.read(entry):
                found += _with_earlier(source)
                if source.facts.snapshot and source.facts.series:
                    snapshots.append(entry)
        self.uncommitted = {source.checkpoint for source in found if source.facts.uncommitted}
        return [source for source in found if source.checkpoint not in self.uncommitted]

    def jobs(self) -> list[Source]:
        """The jobs in the console logs. One log may hold several."""
        logs = map(self.read, self.root.consoles)
        numbered = (pair for log in logs if log for pair in enumerate(_with_earlier(log)))
        return [job for number, job in numbered if job.entry.jobs is None or number in job.entry.jobs]

    def others(self, preference: Callable[[Entry], tuple[float, ...] | None]) -> list[Source]:
        """Settings and arrays, the most preferred first. Where several checkpoints have a file, one copy is read.

        `preference` gives None for a file that is another run's.
        """
        ranked = [
            (rank, entry)
            for entry in self.root.entries
            if entry.claim.role not in (Role.HISTORY, Role.CONSOLE)
            and entry.claim.checkpoint not in self.uncommitted
            and (rank := preference(entry)) is not None
        ]
        chosen: dict[str, Source] = {}
        arrays_from: set[str | None] = set()
        for _, entry in sorted(ranked, key=lambda pair: pair[0], reverse=True):
            holder = entry.claim.checkpoint or entry.claim.root
            slot = entry.file.path.removeprefix(holder)
            # Two checkpoints' arrays are never added up.
            second_layout = bool(arrays_from) and holder not in arrays_from
            if slot in chosen or (second_layout and entry.claim.role is Role.WEIGHTS):
                continue
            if source := self.read(entry):
                if source.facts.sharding and source.facts.sharding.arrays:
                    if second_layout:
                        continue
                    arrays_from.add(holder)
                chosen[slot] = source
        return list(chosen.values())


def _with_earlier(source: Source) -> list[Source]:
    earlier = source.facts.earlier
    return [*(Source.of(source.entry, facts, at - len(earlier)) for at, facts in enumerate(earlier)), source]


def _facts(entry: Entry) -> Facts:
    facts = entry.facts()
    entry.file.kept_facts = None  # they are changed from here on
    if facts.evaluates and not entry.file.path.startswith(f"{entry.claim.root}/"):
        facts.params = {}  # they are the evaluation's
    if garbled := [key for key, value in facts.params.items() if UNDECODABLE in f"{key}{value}"]:
        facts.warnings.append(f"some characters of {listed(garbled)} are lost, as they are not UTF-8")
    return facts


def _covers(newer: Entry, older: Entry) -> bool:
    try:
        return newer.adapter == older.adapter and newer.reader.covers(newer.file, older.file)
    except OSError:
        return False
