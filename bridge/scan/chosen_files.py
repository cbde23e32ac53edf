"""Lists the files in a run's folder that `--files` asks for.

`auto` looks three folders deep. It takes settings, the README, the end of each console log, results and samples, and
plots, in that order. It never takes weights, anything in a checkpoint or a data folder, hidden files, names that speak
of a secret, or a series of over 100 similar names. No choice enters another run's folder, or follows a link out.
"""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bridge.adapters import Role
from bridge.model import Ignored
from bridge.model.redaction.judging import holds_credentials
from bridge.parsing import hints, limits
from bridge.parsing.files import File, is_url
from bridge.scan.claims import NEVER_OURS
from bridge.scan.globs import family, path_matcher
from bridge.scan.roots import Root
from bridge.scan.walk import Exclusion, Walk
from bridge.support.words import cause_of

AUTO = "auto"
_CONSOLE_SUFFIXES = (".log", ".out", ".err")
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
_PLOTS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".pdf")
_SAMPLES = (".json", ".jsonl", ".csv", ".tsv", ".txt")
_CONSOLE_WORDS = frozenset({"log", "logs", "stdout", "stderr", "cout", "console", "error"})
_SAMPLE_WORDS = hints.SCORES | frozenset(
    ("sample", "samples", "pred", "preds", "prediction", "predictions", "generated", "generations", "completions")
)
_DATA_WORDS = frozenset({"data", "dataset", "datasets"})
_DEEPEST_AUTO = 3
_MOST_ALIKE = 100


def is_console_log(file: File) -> bool:
    return file.suffix in _CONSOLE_SUFFIXES or (file.suffix == ".txt" and hints.has(file.stem, _CONSOLE_WORDS))


def is_settings_file(file: File) -> bool:
    """By its name. A vocabulary is none, in whatever language it is written."""
    is_named_so = file.suffix in (".json", ".txt") and hints.has(file.stem, hints.SETTINGS | {"metadata"})
    return (file.suffix in _SETTINGS or is_named_so) and file.size <= limits.YAML_BYTES and not NEVER_OURS(file.name)


def named_by(globs: Sequence[str]) -> Callable[[str], Any]:
    """A glob that names a folder takes all that is in it."""
    folders = (glob.removesuffix("/**").rstrip("/") for glob in globs if glob != AUTO)
    return path_matcher([one for folder in folders for one in (folder, f"{folder}/*")])


def list_files(wanted: Mapping[Root, Sequence[str]], every_root: Sequence[Root], exclude: Exclusion) -> None:
    """Fills in `files` of each root that has globs in `wanted`."""
    homes, sharing = {root.home for root in every_root}, Counter(root.folder for root in every_root if wanted)
    for root, globs in wanted.items():
        root.files.globs = globs
        if root.entries and root.entries[0].file.folder.packed is None:
            _FolderWalk(root, homes, globs, exclude, is_shared=root.is_file and sharing[root.folder] > 1).fill_in()
            for file in (*root.files.named.values(), *root.files.auto.values()):
                file.parsed_cache = root.entries[0].file.parsed_cache


class _FolderWalk(Walk):
    """Stays out of other runs, and follows no link out of this one."""

    def __init__(self, root: Root, homes: set[str], globs: Sequence[str], exclude: Exclusion, is_shared: bool) -> None:
        """`is_shared`: the run is one file among other runs' files."""
        super().__init__(lambda name: True, exclude, lambda path, reason: None)
        self._root, self._top, self._homes, self._is_shared = root, root.folder.rstrip("/"), homes, is_shared
        self._is_auto, self._globs = AUTO in globs, [glob for glob in globs if glob != AUTO]
        self._is_named = named_by(globs)
        self._entries = {entry.file.path: entry for entry in root.entries}
        self._checkpoints = {entry.claim.checkpoint for entry in root.entries} - {self._top, None}
        self._real_top = os.path.realpath(self._top)
        # --exclude counts from PATH.
        self._path_given = root.home.removesuffix(root.relative).rstrip("/")

    def _relative(self, path: str) -> str:
        return path[len(self._top) + 1 :]

    def enters(self, top: str, path: str) -> bool:
        if path == top:
            return True
        relative = self._relative(path)
        is_anothers = path in self._homes and path != self._root.home
        if self._is_shared and path not in self._entries:
            is_anothers |= not _begins_with_words(relative, posixpath.splitext(self._relative(self._root.home))[0])
        if is_anothers or not (self._globs or self._is_open_to_auto(path)):
            return False
        if not super().enters(self._path_given, path):
            return False
        if not is_url(path) and os.path.islink(path) and not os.path.realpath(path).startswith(f"{self._real_top}/"):
            is_named = bool(self._is_named(relative))
            if is_named or os.path.isdir(path) or path.lower().endswith((*_SETTINGS, *_PLOTS, *_SAMPLES, ".md")):
                self._root.files.left_out.append(Ignored(relative, "it is a link out of the run's folder", is_named))
            return False
        return True

    def _is_open_to_auto(self, path: str) -> bool:
        *folders, _ = self._relative(path).split("/")
        in_checkpoint = any(f"{self._top}/{'/'.join(folders[:depth])}" in self._checkpoints for depth in range(1, 4))
        is_data = any(words and _DATA_WORDS.issuperset(words) for words in map(hints.words, folders))
        return self._is_auto and len(folders) <= _DEEPEST_AUTO and not in_checkpoint and not is_data

    def fill_in(self) -> None:
        chosen, ranked = self._root.files, list[tuple[int, int, str, File]]()
        try:
            for file in self.files(self._top):
                if self._is_named(relative := self._relative(file.path)):
                    chosen.named[relative] = file
                elif self._is_open_to_auto(file.path) and (rank := self._rank(file)) is not None:
                    ranked.append((rank, relative.count("/"), relative, file))
        except OSError as error:
            chosen.left_out.append(Ignored("its files", f"they cannot be listed ({cause_of(error)})", lost=True))
        unlisted = [(one.path, one.reason) for one in self.ignored]
        unlisted += [(file.path, cause_of(error)) for file, error in self.unreadable]
        chosen.left_out += [Ignored(self._relative(path), reason) for path, reason in unlisted]
        chosen.unmatched = [glob for glob in self._globs if not any(map(named_by([glob]), chosen.named))]
        alike = Counter(family(relative) for _, _, relative, _ in ranked)
        for _, _, relative, file in sorted(ranked, key=lambda one: one[:3]):
            if alike[family(relative)] <= _MOST_ALIKE:
                chosen.auto[relative] = file
            else:
                chosen.left_out.append(Ignored(relative, f"`auto` takes none of over {_MOST_ALIKE} files named alike"))

    def _rank(self, file: File) -> int | None:
        """The order in which `auto` takes files: settings, a README, the console, samples, plots. Else None."""
        entry, relative = self._entries.get(file.path), self._relative(file.path)
        role = entry and entry.claim.role
        is_private = holds_credentials(relative) or file.name.startswith(".")
        if role is Role.WEIGHTS or is_private or NEVER_OURS(file.name):
            return None
        is_result = hints.has(posixpath.splitext(relative)[0], _SAMPLE_WORDS)
        is_settings = role in (Role.SETTINGS, Role.JOB) or hints.has(file.stem, hints.SETTINGS)
        kinds = (
            file.suffix in _SETTINGS or (is_settings and file.suffix in (".json", ".txt")),
            file.suffix == ".md" or file.stem.lower() == "readme",
            is_console_log(file) and role is not Role.HISTORY,
            file.suffix in _SAMPLES and is_result and (role is not Role.HISTORY or file.suffix == ".json"),
            file.suffix in _PLOTS,
        )
        return kinds.index(True) if any(kinds) else None


def _begins_with_words(name: str, start: str) -> bool:
    return name.startswith(start) and not name[len(start) : len(start) + 1].isalnum()
