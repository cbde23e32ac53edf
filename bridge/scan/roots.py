"""A root is the claimed files that may make runs at one location."""

from __future__ import annotations

import math
import posixpath
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bridge.adapters import Adapter, Claim, Role, registry
from bridge.adapters.registry import Traits
from bridge.formats.recorded import Listed
from bridge.model import Facts, Ignored
from bridge.parsing.files import File, parent_of, upwards
from bridge.scan.walk import resolved
from bridge.support.digests import digest

RESTING_SECONDS = 3.0
_RUNS_OF_A_COLLECTION = 3
"""A folder with so many runs below it is no run's own, even if a log lies in it."""
_MAKE_A_RUN = (Role.HISTORY, Role.JOB)


class Entry(NamedTuple):
    adapter: str
    """Its name. `reader` is the adapter itself."""
    claim: Claim
    file: File
    traits: Traits = Traits()
    jobs: frozenset[int] | None = None
    """For a console log whose trainings belong to several roots: the numbers of this root's jobs."""

    @property
    def reader(self) -> Adapter:
        return registry.installed().adapters[self.adapter]

    @property
    def reads_beginnings(self) -> bool:
        """Whether its adapter can read just the start of the file. That is so for a log, but not for a snapshot."""
        return self.traits.reads_beginnings

    def facts(self) -> Facts:
        """Those that a sketch has kept, or else read anew."""
        kept = self.file.kept_facts
        facts: Facts = kept[1] if kept and kept[0] == self.file.liveness else self.reader.read(self.file)
        return facts

    @property
    def short_path(self) -> str:
        """The path below its root, for messages about its run."""
        is_its_own_root = self.claim.root == self.file.path
        return self.file.name if is_its_own_root else self.file.path.removeprefix(f"{self.claim.root}/")


def recency(entry: Entry) -> float:
    """A checkpoint without a number, such as `checkpoint-final`, is the latest."""
    return math.inf if entry.claim.step is None else entry.claim.step


@dataclass
class ChosenFiles:
    """What `--files` asks for, by the path below the run's folder."""

    saved: dict[str, File] = field(default_factory=dict)
    """Those that a recorded run had on its tracker. They need no `--files`."""
    named: dict[str, File] = field(default_factory=dict)
    auto: dict[str, File] = field(default_factory=dict)
    """The most useful first."""
    left_out: list[Ignored] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    """The globs that matched no file."""
    globs: Sequence[str] = ()
    """As they were given, for a recorded run's files."""


@dataclass(eq=False)
class Root:
    path: str
    """Resolved, and not redacted."""
    home: str
    """The same place as the walk reached it, which may be through a link."""
    entries: list[Entry]
    relative: str = ""
    """From the PATH that it was found under; empty for that PATH itself or a folder above it."""
    name: str = ""
    """The name for a run that recorded none. It is unique among the roots that were found together."""
    errors: list[str] = field(default_factory=list)
    """About files that could not even be looked at."""
    explain: bool = False
    """Whether to report what each file gave, for `--explain`."""
    files: ChosenFiles = field(default_factory=ChosenFiles)
    recorded: list[Listed] = field(default_factory=list)
    """The recorded runs of the same training. In a root without `entries`, they are all there is."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For the path of each file that was brought here from elsewhere, why."""
    is_one_run: bool = False
    """The user has said so."""

    def reason_for(self, path: str) -> str:
        return self.reasons.get(path, "it lies in the run's folder")

    def take(self, entries: Iterable[Entry], why: str) -> None:
        for entry in entries:
            self.entries.append(entry)
            if self.is_one_run or entry.claim.role is not Role.SETTINGS or entry.file.folder.path != self.home:
                self.reasons[entry.file.path] = why

    @property
    def is_file(self) -> bool:
        return any(entry.file.path == self.home for entry in self.entries)

    @property
    def folder(self) -> str:
        return parent_of(self.home) if self.is_file else self.home

    @property
    def folders(self) -> list[str]:
        """The folders between PATH and the run's files, which `{1}` and `{2}` stand for."""
        parts = self.relative.split("/") if self.relative else []
        return parts[:-1] if self.is_file else parts

    def folders_below(self, top: str) -> list[str]:
        """Like `folders`, from a resolved folder other than PATH. Empty for a run that lies elsewhere."""
        return self.folder[len(top) + 1 :].split("/") if self.folder.startswith(f"{top}/") else []

    @property
    def histories(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.claim.role is Role.HISTORY]

    @property
    def logs(self) -> list[Entry]:
        """The histories that can be read in part."""
        return [entry for entry in self.histories if entry.reads_beginnings]

    @property
    def snapshots(self) -> list[Entry]:
        """The histories that can only be read whole, such as a checkpoint's."""
        return [entry for entry in self.histories if not entry.reads_beginnings]

    @property
    def consoles(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.claim.role is Role.CONSOLE]

    def has_role(self, role: Role) -> bool:
        return any(entry.claim.role is role for entry in self.entries)

    @property
    def inner_paths(self) -> set[str]:
        """The resolved paths of its files and of the folders that lead to them, also in neighbours that joined it."""
        ways = (
            upwards(entry.file.path, posixpath.commonprefix([entry.file.path, f"{self.home}/"]).rpartition("/")[0])
            for entry in self.entries
        )
        return {self.real(path) for way in ways for path in way} - {self.path}

    def real(self, path: str) -> str:
        """A path as the walk reached it, resolved."""
        return self.path + path[len(self.home) :] if f"{path}/".startswith(f"{self.home}/") else resolved(path)

    @property
    def modified(self) -> float:
        return max([entry.file.modified for entry in self.entries] + [run.modified for run in self.recorded])

    def has_come_to_rest(self) -> bool:
        """Waits until its newest file is some seconds old. If none has changed by then, a last row counts as whole."""
        files = [entry.file for entry in self.entries if entry.file.patient and entry.file.fresh]
        if not files:
            return False
        time.sleep(min(max(max(file.modified for file in files) + RESTING_SECONDS - time.time(), 0), RESTING_SECONDS))
        try:
            is_at_rest = all(file.folder.file(file.name).size == file.size for file in files)
        except OSError:
            return False
        for file in files if is_at_rest else ():
            file.is_at_rest = True
        return is_at_rest

    @property
    def fingerprint(self) -> str:
        stamps = sorted((entry.file.path, entry.file.stamp) for entry in self.entries)
        stamps += [(entry.file.path, str(sorted(entry.jobs))) for entry in self.entries if entry.jobs]
        stamps += [(name, file.stamp) for name, file in (self.files.named | self.files.auto).items()]
        stamps += [(one.path, one.reason) for one in self.files.left_out]
        stamps += [(run.path, run.stamp) for run in self.recorded]
        return digest(registry.installed().version, stamps, self.errors, self.is_one_run)


Home = tuple[Root, str]
"""A root, and why a log belongs there."""


class Join(NamedTuple):
    """Two roots that may hold one training. Which of their files really do is decided when they are read."""

    first: Root
    second: Root
    why: str


def joined(roots: list[Root], joins: Iterable[Join]) -> list[Root]:
    """The outermost root of each group takes the others' files. Among equals, the first of a pair does."""
    leaders = {root: root for root in roots}

    def leader_of(root: Root) -> Root:
        while leaders[root] is not root:
            root = leaders[root]
        return root

    for one, other, why in list(joins):
        first, second = leader_of(one), leader_of(other)
        if first is not second and not (first.is_one_run or second.is_one_run):
            first, second = (second, first) if first.home.startswith(f"{second.home}/") else (first, second)
            leaders[second] = first
            first.take(second.entries, why)
            first.reasons |= second.reasons
    return [root for root in roots if leaders[root] is root]


def claimed_roots(entries: list[Entry]) -> tuple[list[Root], list[Entry]]:
    """The roots that the claims give, and the settings that lie in none of them."""
    wider = {entry.claim.root: entry.claim.within for entry in entries if entry.claim.within}
    checkpoints = {entry.claim.root: entry.claim for entry in entries if entry.claim.checkpoint == entry.claim.root}
    roots: dict[str, Root] = {}
    for entry in _moved_to_nearest_run(entries):
        home = entry.claim.root
        if (marked := checkpoints.get(home)) and not entry.claim.checkpoint:
            entry = entry._replace(claim=replace(marked, role=entry.claim.role))
        while len(wider.get(home, home)) < len(home):
            home = wider[home]
        path = resolved(home)
        roots.setdefault(path, Root(path, home, [])).entries.append(entry)
    only_settings = {root for root in roots.values() if {one.claim.role for one in root.entries} == {Role.SETTINGS}}
    loose = [entry for root in roots.values() if root in only_settings for entry in root.entries]
    return [root for root in roots.values() if root not in only_settings], loose


def _folders_of_runs(entries: list[Entry]) -> set[str]:
    """The folders that have a history or a job of their own."""
    makers = [entry for entry in entries if entry.claim.role in _MAKE_A_RUN]
    folders = {entry.claim.root for entry in makers if entry.claim.root != entry.file.path}
    runs_below = Counter(above for folder in folders for above in upwards(folder))
    beside_a_log = {entry.file.folder.path for entry in makers if entry.claim.root == entry.file.path}
    folders |= {folder for folder in beside_a_log if runs_below[folder] < _RUNS_OF_A_COLLECTION}
    return folders | {entry.claim.within for entry in makers if entry.claim.within}


def _moved_to_nearest_run(entries: list[Entry]) -> Iterable[Entry]:
    """Moves weights and settings to the nearest folder that has a run of its own, where there is one."""
    run_folders = _folders_of_runs(entries)
    for entry in entries:
        claim = entry.claim
        if claim.role in _MAKE_A_RUN or claim.within:
            yield entry
            continue
        # A model saved into `final/` or `adapter/` is part of the run above it.
        highest = claim.root if claim.checkpoint else parent_of(claim.root)
        below, folder = None, entry.file.folder.path
        while folder not in run_folders and len(folder) > len(highest):
            below, folder = folder, parent_of(folder)
        if folder in run_folders and folder != claim.root:
            inside = claim.checkpoint is not None and len(claim.checkpoint) > len(folder)
            claim = replace(claim, root=folder) if inside else Claim(folder, claim.role, below)
        yield entry._replace(claim=claim)
