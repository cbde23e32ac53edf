"""Finds the adapter that takes a file. The many files of a data set are not all opened.

In a folder with over 1,000 `.txt` and `.json` files, those that are numbered alike stay shut, and so do the others if
over 1,000 remain. Once 200 files whose paths differ only in numbers have shown nothing of a run, the rest are opened
only as a run's settings. Of a suffix that no format has, 200 files are opened in vain.
"""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from bridge.adapters import Claim, Refusal, Role, registry
from bridge.formats import recorded
from bridge.model.redaction import redacted_text
from bridge.parsing import file_names
from bridge.parsing.files import File, Folder
from bridge.scan.globs import family, matcher, name_matcher, path_matcher
from bridge.scan.roots import Entry
from bridge.scan.walk import Exclusion
from bridge.support.cache import Cache
from bridge.support.digests import digest

# Common and never ours, so not worth opening.
NEVER_OURS = matcher(
    ("tokenizer*.json", "vocab.*", "merges.txt", "*_tokens*.json", "generation_config.json", "requirements*.txt")
)


CONFIG_NAME = "runbridge.toml"
_NOT_OBEYED = Refusal("runbridge takes its options only from the current directory, or from --config")
_EXPORTED = Refusal("it was written by `runbridge export`", routine=True)
_DATA_SET_FILES = 1000
_SERIES_FILES = 10
_TRIES, _SAMPLES_TRIED = 200, 5
_LOGS = (".log", ".out", ".err", ".ipynb")
"""Each of these is opened, however many like it held no training."""
_NOT_OPENED = "and not opened; name a log among them with --include"
IN_DATA_SET = Refusal(f"taken for a data set's samples, {_NOT_OPENED}")
LIKE_THE_OTHERS = Refusal(f"taken for data like the {_TRIES} files with such a path before it, {_NOT_OPENED}")


class Declared(NamedTuple):
    """What `run` in a `[[path]]` table says of a file."""

    run: str
    glob: str
    match: str
    """The file itself or the folder above it that the glob matches."""


class Scope(NamedTuple):
    """The options that choose files, or say how to read them."""

    include: Sequence[str] = ()
    exclude: Exclusion = Exclusion()
    line_patterns: Callable[[str], tuple[str, ...]] = lambda path: ()
    """Gives the user's line patterns for a file's path."""
    printed: Sequence[str] = ()
    """Globs that have such patterns. A file that one names is a console log, whatever it is called."""
    declared: Callable[[str], Declared | None] = lambda path: None


@lru_cache(maxsize=64)
def _listing_digest(names: frozenset[str]) -> str:
    return digest(sorted(names))


def _listings_digest(folder: Folder) -> str:
    """Of all the names that an adapter can rely on: the folder's, and those of the two above it."""
    return "".join(_listing_digest(one.names) for one in (folder, folder.parent, folder.parent.parent))


def _is_an_export(file: File) -> bool:
    """Its runs would otherwise be sent a second time."""
    if not file.path.endswith(("/points.csv", "/runs.csv", "/points.parquet", "/runs.parquet")) or file.included:
        return False
    is_a_pair = {f"points{file.suffix}", f"runs{file.suffix}"} <= file.folder.names
    return is_a_pair and file.head().startswith((b"run,key,step,time,value", b"run,name,path,", b"PAR1"))


class Claimer:
    def __init__(self, scope: Scope, cache: Cache | None) -> None:
        self._traits = registry.installed().traits(cache)
        names = sorted(self._traits, key=lambda name: self._traits[name].is_last_resort)
        self._fits = {name: name_matcher(self._traits[name].patterns) for name in names}
        self._adapters_for = lru_cache(maxsize=256)(partial(self._fitting, needs_a_run=False))
        any_name = (name for name in names if self._traits[name].reads_any_name)
        self._of_any_name = [name for name in any_name if not self._traits[name].needs_a_run]
        self._other_misses = Misses()
        self._included, self._cache = path_matcher(scope.include), cache
        self._line_patterns, self.declared = scope.line_patterns, scope.declared
        printed = [glob for glob in scope.printed if posixpath.basename(glob).strip("*")]
        self._is_printed = path_matcher(printed)
        self._misses = Misses()
        patterns = [pattern for traits in self._traits.values() for pattern in traits.patterns]
        patterns += [f"*{suffix}" for suffix in recorded.SUFFIXES]
        self.wanted = name_matcher([*patterns, *map(posixpath.basename, [*scope.include, *printed])])

    def is_worth_a_look(self, name: str) -> bool:
        """For a name that no adapter's patterns have. Of each kind of such files, only so many are opened in vain."""
        return file_names.may_hold_training_data(name) and not self._other_misses.are_enough(_kind_of_name(name))

    def note_a_look(self, name: str, was_recognised: bool) -> None:
        self._other_misses.note(_kind_of_name(name), was_recognised)

    def why_shut(self, path: str, folder: Folder) -> str | None:
        """For a numbered sample of a data set, which is not worth even asking for its size."""
        name = path.rpartition("/")[2]
        if not _samples(folder.names).get(name) or self._included(path) or self._is_printed(path):
            return None
        return IN_DATA_SET.reason if self._misses.are_enough(*_samples_like(name, folder)) else None

    def answer(self, file: File) -> Entry | Refusal | None:
        """By name where an adapter can tell, else by content. Raises OSError where the file cannot be read."""
        file.included = bool(self._included(file.path))
        file_name, in_data_set = file.name, not file.included and is_sample(file)
        if file_name == CONFIG_NAME:
            return _NOT_OBEYED
        if _is_an_export(file):
            return _EXPORTED
        if patterns := self._line_patterns(file.path):  # all that is cached of the file depends on them
            file.line_patterns, file.stamp = patterns, f"{file.stamp} {digest(patterns)}"
            if self._is_printed(file.path):
                return self._by_content(file, self._adapters_for("stdout"))
        if not self.wanted(file_name):
            found = self._by_content(file, self._of_any_name)
            self.note_a_look(file_name, isinstance(found, Entry))
            return found
        if self.why_shut(file.path, file.folder):
            return IN_DATA_SET
        samples, tries = _samples_like(file_name, file.folder)
        asked = self._adapters_for(file_name)
        is_like_the_others = not in_data_set and file.suffix not in _LOGS and self._misses.are_enough(_kind(file))
        refusal = self._by_name(file, asked, is_worth_caching=not is_like_the_others and not file.fresh)
        if isinstance(refusal, Entry):
            return refusal
        if file.included:
            asked = list(dict.fromkeys(asked + self._of_any_name))
        elif NEVER_OURS(file.name):
            return refusal
        elif in_data_set and self._misses.are_enough(samples, tries):
            return IN_DATA_SET
        elif is_like_the_others:
            return refusal or LIKE_THE_OTHERS
        by_content = self._by_content(file, asked)
        if in_data_set:
            self._misses.note(samples, isinstance(by_content, Entry))
            return by_content if isinstance(by_content, Entry) else IN_DATA_SET
        if file.size:
            self._misses.note(_kind(file), was_recognised=by_content is not None)
        return by_content if isinstance(by_content, Entry) else refusal or by_content

    def answer_near_a_run(self, file: File) -> Entry | Refusal | None:
        """For a file that `answer` gave to no adapter."""
        return self._by_content(file, self._fitting(file.name, needs_a_run=True), "near")

    def _fitting(self, file_name: str, needs_a_run: bool) -> list[str]:
        fitting = (name for name, fits in self._fits.items() if fits(file_name))
        return [name for name in fitting if self._traits[name].needs_a_run == needs_a_run]

    def _by_name(self, file: File, asked: list[str], is_worth_caching: bool) -> Entry | Refusal | None:
        """A claim by name is cheap. It is cached only so that the adapters need not be imported."""
        names_around = _listings_digest(file.folder) if self._cache and is_worth_caching else None
        return self._first_answer(file, asked, "claim", "name", names_around)

    def _by_content(self, file: File, asked: list[str], what: str = "claim") -> Entry | Refusal | None:
        return self._first_answer(file, asked, "recognise", what, _listing_digest(file.folder.names))

    def _first_answer(
        self, file: File, asked: list[str], question: str, what: str, names_around: str | None
    ) -> Entry | Refusal | None:
        """It is cached for as long as the file and `names_around` stay the same."""
        if not (self._cache and names_around and asked):
            return self._decoded(_answer_of(asked, question, file), file)
        key = digest(what, file.path, length=32)
        stamp = digest(registry.installed().version, file.stamp, file.included, names_around)
        if (known := self._cache.get(key, stamp)) is None:
            known = _answer_of(asked, question, file)
            if not _names_a_path(known, file):
                self._cache.put(key, known, stamp)
        return self._decoded(known, file)

    def _decoded(self, known: list[Any], file: File) -> Entry | Refusal | None:
        match known:
            case [name, root, role, checkpoint, step, within]:
                root, checkpoint, within = (
                    file.path[:one] if type(one) is int else one for one in (root, checkpoint, within)
                )
                return Entry(name, Claim(root, Role(role), checkpoint, step, within), file, self._traits[name])
            case [reason, lost, routine]:
                return Refusal(reason, lost, routine)
        return None


def _answer_of(asked: list[str], question: str, file: File) -> list[Any]:
    """As the cache holds it: an adapter's name and the fields of its Claim, the fields of a Refusal, or nothing.

    A folder's name may hold a secret, so a path is given by how much of the file's own path it is.
    """
    refused: list[object] = []
    try:
        for name in asked:
            adapter = registry.installed().adapter(name)
            if isinstance(answer := adapter and getattr(adapter, question)(file), Claim):
                paths = answer.root, answer.checkpoint, answer.within
                root, checkpoint, within = (len(one) if one and file.path.startswith(one) else one for one in paths)
                return [name, root, answer.role, checkpoint, answer.step, within]
            if answer and not refused:
                refused = [redacted_text(answer.reason), answer.lost, answer.routine]
    finally:
        file.cached_head = None
    return refused


def _names_a_path(known: list[Any], file: File) -> bool:
    return any(isinstance(one, str) and (file.folder.path in one or one.startswith(file.path[:2])) for one in known)


# Data sets are known by how many files they have, so that those need not all be opened.


def is_sample(file: File) -> bool:
    return file.name in _samples(file.folder.names)


@lru_cache(maxsize=4)
def _samples(names: frozenset[str]) -> dict[str, bool]:
    """The samples in a folder with a file for each, and whether each has a number. A log is named differently."""
    documents = [name for name in names if name.lower().endswith((".txt", ".json"))]
    if len(documents) <= _DATA_SET_FILES:
        return {}
    families = {name: family(name) for name in documents}
    sizes = Counter(families.values())
    numbered = [name for name, like in families.items() if sizes[like] > _SERIES_FILES]
    samples = numbered if len(documents) - len(numbered) <= _DATA_SET_FILES else documents
    return {name: families[name] != name for name in samples}


def _samples_like(name: str, folder: Folder) -> tuple[tuple[str, str], int]:
    """The kind of a sample, and how many of that kind are opened."""
    return (folder.path, _kind_of_name(name)[0]), _SAMPLES_TRIED if file_names.is_promising(name) else 0


class Misses:
    """Counts the files of each kind that were opened in vain."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._recognised: set[tuple[str, str]] = set()

    def are_enough(self, kind: tuple[str, str], tries: int = _TRIES) -> bool:
        return self._counts[kind] >= tries and kind not in self._recognised

    def note(self, kind: tuple[str, str], was_recognised: bool) -> None:
        if was_recognised:
            self._recognised.add(kind)
        else:
            self._counts[kind] += 1


def _kind_of_name(name: str) -> tuple[str, str]:
    """Names that promise nothing are all of one kind, if they have the same suffix."""
    if file_names.is_promising(name):
        return family(name), ""
    stem, _, suffix = name.rpartition(".")
    return suffix if stem and suffix.isalpha() else "", ""


def _kind(file: File) -> tuple[str, str]:
    """The same for paths that differ only in numbers."""
    return _folder_family(file.folder.path), family(file.name)


_folder_family = lru_cache(maxsize=1)(family)
