"""Finds the run that a settings or results file belongs to, where it does not lie in a run's own folder."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import lru_cache

from bridge.parsing import hints
from bridge.parsing.files import File, parent_of
from bridge.reading import neighbours, places
from bridge.reading.patterns import family
from bridge.reading.roots import Root

_DEEPEST_ONLY_RUN = 2
_MOST_ALIKE = 10


class Belongings:
    """It goes by paths alone, and opens no file."""

    def __init__(self, roots: list[Root]) -> None:
        self._at_home = {root.home: root for root in roots}
        self._below = neighbours.logs_below(roots)
        self._at_place: dict[places.Place, list[Root]] = defaultdict(list)
        self._in_folder: dict[str, list[Root]] = defaultdict(list)
        for root in roots:
            self._at_place[places.of_root(root)].append(root)
            for folder in {root.folder, *(entry.claim.root for entry in root.histories)}:
                self._in_folder[folder].append(root)
        self._near = {place[:-1] for place in self._at_place} | self._at_place.keys()
        self._may_have_a_run = lru_cache(maxsize=16)(self._is_near_a_run)

    def _is_near_a_run(self, folder: str) -> bool:
        """Whether any file in the folder could belong to one."""
        return (
            folder in self._below
            or parent_of(folder) in self._in_folder
            or folder in self._in_folder
            or places.of_split(folder) in self._near
        )

    def root_of(self, file: File) -> Root | None:
        folder = file.folder.path
        if not self._may_have_a_run(folder):
            return None
        has_own_name = bool(hints.own_words(file.stem))
        if has_own_name and len(namesakes := self._at_place.get(places.of_file(file), [])) == 1:
            return namesakes[0]
        if _is_one_of_many(file):
            return None
        if beside := self._in_folder.get(folder):
            if len(beside) == 1:
                return beside[0]
            return None if has_own_name else self._at_home.get(folder)
        says_settings = hints.has(file.stem, hints.SETTINGS)
        # In a folder of results, a file with a name of its own is another model's.
        if not has_own_name or says_settings or hints.has(file.folder.name, hints.SETTINGS):
            if len(at_place := self._at_place.get(places.of_split(folder), [])) == 1 and folder not in self._below:
                return at_place[0] if len(self._in_folder[at_place[0].folder]) == 1 else None
            above = parent_of(folder) if hints.is_kind_of_folder(file.folder.name) else ""
            return self._only_run_below(file) or self.only_run_in(above)
        return None

    def only_run_in(self, folder: str) -> Root | None:
        """The folder's run, where no other lies in it or below it."""
        beside = self._in_folder.get(folder, [])
        return beside[0] if beside and len({*beside, *self._below.get(folder, ())}) == 1 else None

    def _only_run_below(self, file: File) -> Root | None:
        below = self._below.get(file.folder.path, ())
        if len(below) != 1:
            return None
        root, folder = below[0], file.folder.path
        at_its_place = places.of_root(root) == places.of_folder(folder)
        return root if at_its_place or neighbours.depth_below(folder, root) <= _DEEPEST_ONLY_RUN else None


def _is_one_of_many(file: File) -> bool:
    return _family_sizes(file.folder.names)[family(file.name)] > _MOST_ALIKE


@lru_cache(maxsize=4)
def _family_sizes(names: frozenset[str]) -> dict[str, int]:
    return Counter(map(family, names))
