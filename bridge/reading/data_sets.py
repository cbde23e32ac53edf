"""Recognises a data set by how many files it has, so that they need not all be opened."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from bridge.adapters import Refusal
from bridge.parsing.files import File
from bridge.reading.patterns import family

_DATA_SET_FILES = 1000
_SERIES_FILES = 10
_TRIES = 200
_NOT_OPENED = "and not opened; name a log among them with --include"
IN_DATA_SET = Refusal(f"taken for a data set's samples, {_NOT_OPENED}")
LIKE_THE_OTHERS = Refusal(f"taken for data like the {_TRIES} files with such a path before it, {_NOT_OPENED}")


def is_sample(file: File) -> bool:
    return file.name in _samples(file.folder.names)


@lru_cache(maxsize=4)
def _samples(names: frozenset[str]) -> frozenset[str]:
    """The names of the samples, in a folder with a file for each. A log beside them is named differently."""
    documents = [name for name in names if name.lower().endswith((".txt", ".json"))]
    if len(documents) <= _DATA_SET_FILES:
        return frozenset()
    sizes = Counter(map(family, documents))
    numbered = [name for name in documents if sizes[family(name)] > _SERIES_FILES]
    return frozenset(numbered if len(documents) - len(numbered) <= _DATA_SET_FILES else documents)


class Misses:
    """Counts the files that were opened in vain, among those whose paths differ only in numbers."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._recognised: set[tuple[str, str]] = set()

    def are_enough(self, file: File) -> bool:
        kind = _kind(file)
        return self._counts[kind] >= _TRIES and kind not in self._recognised

    def note(self, file: File, was_recognised: bool) -> None:
        if was_recognised:
            self._recognised.add(_kind(file))
        elif file.size:
            self._counts[_kind(file)] += 1


def _kind(file: File) -> tuple[str, str]:
    return _folder_family(file.folder.path), family(file.name)


_folder_family = lru_cache(maxsize=1)(family)
