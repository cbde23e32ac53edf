"""Groups the files below some paths by their run's root, and lists the files that belong to none."""

from __future__ import annotations

import logging
import os
import posixpath
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import MappingProxyType

from bridge.adapters import Claim, Refusal
from bridge.errors import FormatError, UsageError
from bridge.formats import recorded
from bridge.model import Ignored
from bridge.parsing import file_names
from bridge.parsing.files import File, Folder, is_url, marks_on_disk, parent_of, upwards
from bridge.parsing.packed import DataSetError
from bridge.scan import archives, stores
from bridge.scan.bundling import DOCUMENTS, Bundling
from bridge.scan.claims import IN_DATA_SET, LIKE_THE_OTHERS, NEVER_OURS, Claimer, Scope
from bridge.scan.homes import place_recorded
from bridge.scan.naming import name_roots
from bridge.scan.roots import Entry, Root
from bridge.scan.sketches import Sketches
from bridge.scan.walk import Exclusion, Walk, resolved
from bridge.support.cache import Cache
from bridge.support.parsed_cache import ParsedCache
from bridge.support.words import cause_of

_log = logging.getLogger("runbridge")
_TEXT_FILES = (*DOCUMENTS, ".csv", ".tsv", ".jsonl", ".log", ".toml", ".ini", ".cfg", ".gin")
UNKNOWN = "no reader knows this file"
_OF_SEVERAL_RUNS = "several runs nearby have the settings of this checkpoint"
LOOSE_SETTINGS = "settings only add to a run, and no log or checkpoint lies beside them"


@dataclass
class Discovery:
    roots: list[Root] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """Each PATH that could not be listed, with the cause."""
    ignored: list[Ignored] = field(default_factory=list)
    passed_over: list[Ignored] = field(default_factory=list)
    """What does not look like part of a run. Kept only for `--explain`."""
    paths_without_run: list[str] = field(default_factory=list)
    live: recorded.Contents = field(default_factory=recorded.Contents)
    """All that the trackers among the paths have listed."""


def discover(
    paths: Iterable[str | os.PathLike[str]],
    scope: Scope | None = None,
    cache: Cache | None = None,
    for_tracker: bool = False,
    explain: bool = False,
    destinations: Collection[str] = (),
    with_stores: bool = True,
    parsed_cache: ParsedCache | None = None,
    live: Mapping[str, recorded.LiveStore] = MappingProxyType({}),
) -> Discovery:
    """`destinations` are the files and folders that the command writes to. `live` has the paths that are trackers."""
    scope = scope or Scope()
    search = _Search(Claimer(scope, cache), Sketches(cache), scope.exclude, for_tracker, explain, parsed_cache)
    for top in dict.fromkeys(map(resolved, paths)):
        search.list_tracker(top, live[top]) if top in live else search.walk_through(top)
    if not with_stores:
        search.walk.stores, search.store_files = [], []
    return search.result(destinations)


class _Search:
    def __init__(
        self,
        claimer: Claimer,
        sketches: Sketches,
        exclude: Exclusion,
        for_tracker: bool,
        explain: bool,
        parsed_cache: ParsedCache | None,
    ) -> None:
        self.claimer, self.for_tracker, self.explain = claimer, for_tracker, explain
        self.sketches, self.parsed_cache = sketches, parsed_cache
        self.walk = Walk(claimer.wanted, exclude, self.pass_over, claimer.is_worth_a_look, claimer.why_shut)
        self.store_files: list[File] = []
        self.found = Discovery(ignored=self.walk.ignored)
        self.entries: dict[str, Entry] = {}
        self.unclaimed: dict[str, tuple[File, Refusal | None]] = {}
        """Files that may yet turn out to be a run's settings or scores."""
        self.failed: list[tuple[File, Exception]] = []
        self.tops: list[str] = []

    def pass_over(self, path: str, reason: str) -> None:
        if self.explain:
            self.found.passed_over.append(Ignored(path, reason))

    def walk_through(self, top: str) -> None:
        try:
            for file in self.walk.files(top):
                self.prepare(file)
                if file.path.lower().endswith(recorded.SUFFIXES):
                    self.store_files.append(file)
                elif recorded.is_sdks_own_log(file):
                    self.pass_over(file.path, "it belongs to another tool")
                elif file.name.lower().endswith(file_names.PACKED):
                    self.unpack(file, top)
                elif file.path not in self.entries:
                    self.claim(file)
            self.tops.append(top.rstrip("/"))
        except UsageError:
            raise
        except Exception as error:
            if not isinstance(error, OSError) and not is_url(top):  # each cloud library has error types of its own
                raise
            _log.debug("%s cannot be listed", top, exc_info=True)
            self.found.missing[top] = cause_of(error)

    def list_tracker(self, top: str, tracker: recorded.LiveStore) -> None:
        try:
            contents, live = tracker.contents(), self.found.live
        except OSError as error:
            self.found.missing[top] = cause_of(error)
            return
        known = {run.path for run in live.runs}
        live.runs += [run for run in contents.runs if run.path not in known]
        live.covers += contents.covers
        self.found.ignored += contents.ignored
        self.tops.append(tracker.address)

    def prepare(self, file: File) -> None:
        file.patient, file.parsed_cache = self.for_tracker, self.parsed_cache

    def unpack(self, archive: File, top: str) -> None:
        def leave_out(store: Folder | File) -> None:
            self.found.ignored.append(Ignored(store.path, "a tracker's own files are read only unpacked", lost=True))

        claimed_before = len(self.entries)
        try:
            files = archives.files_in(archive, partial(self.walk.enters, top), leave_out)
            for file in files if archives.is_worth_unpacking(archive) else ():
                self.prepare(file)
                if file.name.lower().endswith(".wandb") or file.name == "mlflow.db":
                    leave_out(file)
                elif file.name.lower().endswith(file_names.PACKED):
                    is_promising = file_names.is_promising(file.name)
                    self.found.ignored.append(
                        Ignored(file.path, "it is packed twice; unpack the outer archive", is_promising)
                    )
                elif self.claimer.wanted(file.name) or self.claimer.is_worth_a_look(file.name):
                    self.claim(file)
        except FormatError as error:
            is_promising = not isinstance(error, DataSetError) and file_names.is_promising(archive.name)
            self.found.ignored.append(Ignored(archive.path, str(error), is_promising and not archive.fresh))
        except OSError as error:
            self.fail(archive, error)
        else:
            if len(self.entries) == claimed_before:
                self.pass_over(archive.path, "it holds nothing that a reader takes, or lies unpacked beside itself")
        self.claimer.note_a_look(archive.name, len(self.entries) > claimed_before)

    def claim(self, file: File) -> None:
        try:
            answer = self.claimer.answer(file)
        except FileNotFoundError:  # it was removed meanwhile
            return
        except Exception as error:
            _log.debug("%s cannot be read", file.path, exc_info=True)
            self.fail(file, error)
            return
        if isinstance(answer, Entry):
            self.entries[file.path] = answer
        elif isinstance(answer, Refusal) and answer.routine:
            self.pass_over(file.path, answer.reason)
        elif answer is LIKE_THE_OTHERS:
            self.unclaimed[file.path] = file, answer
        elif isinstance(answer, Refusal) and (answer.lost or file.suffix != ".txt" or answer is IN_DATA_SET):
            self.found.ignored.append(Ignored(file.path, answer.reason, answer.lost))
        elif answer or (file.suffix in _TEXT_FILES and not NEVER_OURS(file.name)):
            self.unclaimed[file.path] = file, answer
        else:
            self.pass_over(file.path, UNKNOWN)

    def fail(self, file: File, error: Exception) -> None:
        # In a shared tree, someone's private document is no log, and must not fail every sync.
        document = file.suffix in DOCUMENTS or not self.claimer.wanted(file.name)
        if document and isinstance(error, PermissionError) and not is_url(file.path):
            lost = bool(self.claimer.wanted(file.name)) or file_names.is_promising(file.name)
            self.found.ignored.append(Ignored(file.path, f"cannot be read ({cause_of(error)})", lost))
        else:
            self.failed.append((file, error))

    def result(self, destinations: Collection[str]) -> Discovery:
        found = self.found
        for unreadable in self.walk.unreadable:
            self.fail(*unreadable)
        roots = self.with_failures(self.roots())
        entries = [entry for root in roots.values() for entry in root.entries]
        self.report_unclaimed(entries)
        found.roots = self.without_second_mounts([root for _, root in sorted(roots.items())])
        name_roots(found.roots)
        used = [entry.file.path for entry in entries] + self.add_recorded(destinations)
        reached = {above for path in used for above in upwards(path)} if len(self.tops) > 1 else self.tops
        found.paths_without_run = [top for top in self.tops if top and top not in reached]
        for root in found.roots:
            root.relative, root.explain = self.relative_home(root), self.explain
        return found

    def with_failures(self, roots: dict[str, Root]) -> dict[str, Root]:
        """A file that could not be read is an error of the nearest root above it, or else of a root of its own."""
        alone = {}
        for file, error in self.failed:
            # A lack of permission does not pass, so it must not block a run further above for good.
            above = list(upwards(resolved(file.folder.path)))[: 1 if isinstance(error, PermissionError) else None]
            root = next((roots[path] for path in above if path in roots), None)
            if root is None:
                root = alone[file.path] = Root(file.path, file.path, [Entry("", Claim(file.path), file)])
            root.errors.append(f"{file.path}: cannot be read ({cause_of(error)})")
        return roots | alone

    def relative_home(self, root: Root) -> str:
        inner = root.entries[0].file.path if root.entries else root.home
        top = next((top for top in self.tops if f"{inner}/".startswith(f"{top}/")), root.home)
        return root.home[len(top) + 1 :] if root.home.startswith(f"{top}/") else ""

    def add_recorded(self, destinations: Collection[str]) -> list[str]:
        """Adds the runs that trackers left on disk. Returns the paths of their stores."""
        found, folders, files = self.found, self.walk.stores, self.store_files
        contents = stores.stores_contents(folders, files, self.walk.exclude, self.tops, self.prepare, destinations)
        live = [run for run in found.live.runs if not self.walk.exclude.covers(run.folder, run.path)]
        contents.runs = stores.each_once(contents.runs, live, found.ignored)
        runs = stores.without_copies(contents, found.roots)
        found.roots += map(stores.root_of, place_recorded(runs, found.roots, self.sketches))
        for path, cause in contents.failed.items():
            error = cause if cause.startswith(path) else f"{path}: {cause}"
            nothing = Entry("", Claim(path), File(path, Folder(parent_of(path)), 0, time.time()))
            found.roots.append(Root(path, path, [nothing], name=posixpath.basename(path), errors=[error]))
        found.roots.sort(key=lambda root: root.path)
        found.ignored += contents.ignored
        return [one.path for one in folders] + [one.path for one in files] + [one.path for one in live]

    def report_unclaimed(self, entries: list[Entry]) -> None:
        """An unknown file in a run's folder may well be part of it, so it is listed. One in a checkpoint is not."""
        homes = {one.file.folder.path if one.claim.root == one.file.path else one.claim.root for one in entries}
        checkpoints = {entry.claim.checkpoint for entry in entries}

        @lru_cache(maxsize=1)
        def is_in_a_run(folder: str) -> bool:
            return not homes.isdisjoint(upwards(folder)) and checkpoints.isdisjoint(upwards(folder))

        for path, (file, refusal) in self.unclaimed.items():
            if refusal:
                self.found.ignored.append(Ignored(path, refusal.reason, refusal.lost))
            elif is_in_a_run(file.folder.path):
                self.found.ignored.append(Ignored(path, UNKNOWN))
            else:
                self.pass_over(path, UNKNOWN)

    def roots(self) -> dict[str, Root]:
        unclaimed = [file for file, _ in self.unclaimed.values()]
        bundling = Bundling(unclaimed, self.second_look, self.sketches)
        bundling.bundle(list(self.entries.values()), self.claimer.declared)
        self.found.ignored += [Ignored(entry.file.path, LOOSE_SETTINGS) for entry in bundling.loose]
        self.found.ignored += [Ignored(entry.file.path, _OF_SEVERAL_RUNS) for entry in bundling.ambiguous]
        for entry in (entry for root in bundling.roots for entry in root.entries):
            self.unclaimed.pop(entry.file.path, None)
        copies = archives.copies_among(bundling.roots)
        self.found.ignored += [Ignored(root.home, "it is a packed copy of a run that is read") for root in copies]
        return {root.path: root for root in bundling.roots if root not in copies}

    def second_look(self, file: File) -> Entry | None:
        try:
            answer = self.claimer.answer_near_a_run(file)
        except FileNotFoundError:
            return None
        except Exception as error:
            if self.unclaimed.pop(file.path, None):  # it may be looked at more than once
                self.fail(file, error)
            return None
        if isinstance(answer, Refusal):
            self.unclaimed[file.path] = file, answer
        return answer if isinstance(answer, Entry) else None

    def without_second_mounts(self, roots: list[Root]) -> list[Root]:
        kept, seen = [], set[object]()
        for root in roots:
            if seen & (marks := marks_on_disk(root.path)):
                self.found.ignored.append(Ignored(root.path, "it is a second mount of a folder that is read"))
            else:
                kept.append(root)
            seen |= marks
        return kept
