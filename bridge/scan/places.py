"""What paths alone say about which files belong together. Nothing here opens a file.

A place is a path without the words that only say what kind of thing lies there.
`logs/exp1`, `checkpoints/exp1` and `results/exp1_val_loss.csv` are all at the place `exp1`.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations, islice

from bridge.adapters import Role
from bridge.parsing import hints
from bridge.parsing.files import File, parent_of, upwards
from bridge.scan.globs import family
from bridge.scan.roots import Join, Root

Place = tuple[tuple[str, ...], ...]

NEAR = 3
"""Roots are neighbours where each lies at most so many folders below a common one."""
_SAME_PLACE = "its path differs from the run's only in a split, or in words for a kind of file"
_DEEPEST_ONLY_RUN = 2
_MOST_ALIKE = 10
_STREAM = re.compile(r"(?i)(?<![a-z])(std)?(out(put)?|err(or)?)(?![a-z])|(?<=\.)[oe](?=\d+$)|\.(log|txt)$")
_PROCESS = re.compile(r"(?i)[-_.]?(?<![a-z])(?:(?:global|local)?rank|node|worker|host)[-_=]?\d+")
_JOB_NUMBER = re.compile(r"\d{3,12}")


@lru_cache(maxsize=4096)
def of_folder(path: str) -> Place:
    above, name = parent_of(path), posixpath.basename(path)
    if above == path or not name:
        return ((path,),)
    return of_folder(above) if hints.is_kind_of_folder(name) else _below(of_folder(above), hints.words(name) or (name,))


def of_split(path: str) -> Place:
    """For a folder that may hold one split of a run: `exp1_val` and `exp1/val` are at `exp1`."""
    name = posixpath.basename(path)
    if hints.split_in(name) is None:
        return of_folder(path)
    return _below(of_folder(parent_of(path)), hints.own_words(name))


def of_file(file: File) -> Place:
    stem = posixpath.splitext(hints.without_rank(file.name, file.folder.names))[0]
    return _below(of_split(file.folder.path), hints.own_words(stem))


def of_root(root: Root) -> Place:
    if root.is_file:
        return of_file(next(entry.file for entry in root.entries if entry.file.path == root.home))
    # A folder with settings or weights of its own is a job's, even if it is called `train`.
    only_logs = all(entry.claim.role is Role.HISTORY and entry.claim.checkpoint is None for entry in root.entries)
    return of_split(root.home) if only_logs else of_folder(root.home)


def _below(place: Place, name: tuple[str, ...]) -> Place:
    """A run's name may come twice, as in `exp1/tensorboard/exp1`."""
    return (*place, name) if name and place[-1] != name else place


def logs_below(roots: Iterable[Root]) -> dict[str, list[Root]]:
    """For each folder, the roots with a history that lie anywhere below it."""
    below = defaultdict(list)
    for root in (root for root in roots if root.histories):
        for folder in islice(upwards(root.home), 1, None):
            below[folder].append(root)
    return below


def depth_below(folder: str, root: Root) -> int:
    return root.folder[len(folder) :].count("/")


def are_trials(left: Root, right: Root) -> bool:
    """Whether the paths differ in a seed, a fold or the like."""
    own = [{name for name in root.home.split("/") if hints.is_one_of_several(name)} for root in (left, right)]
    numbers = [{tuple(re.findall(r"\d+", name)) for name in names} for names in (own[0] - own[1], own[1] - own[0])]
    return all(numbers) and numbers[0] != numbers[1]


# Histories.


def at_one_place(roots: list[Root]) -> Iterator[Join]:
    """`train.csv` and `val.csv`; `logs/exp1` and `checkpoints/exp1`."""
    by_place: dict[Place, list[Root]] = defaultdict(list)
    for root in roots:
        by_place[of_root(root)].append(root)
    for group in (group for group in by_place.values() if len(group) > 1):
        for leader, *others in _trainings(sorted(group, key=_precedence)):
            yield from (Join(leader, other, _SAME_PLACE) for other in others)


def _precedence(root: Root) -> tuple[object, ...]:
    """The folder with the training's own log leads."""
    split = hints.split_in(posixpath.basename(root.entries[0].claim.root))
    return not root.histories, split not in (None, hints.TRAIN), root.is_file, root.home


def _trainings(group: list[Root]) -> list[list[Root]]:
    """All of them as one, unless two folders are rivals. Then each folder is a training."""
    by_folder: dict[str, list[Root]] = defaultdict(list)
    for root in group:
        by_folder[root.folder].append(root)
    has_rivals = any(_are_rivals(*pair) for pair in combinations(by_folder.values(), 2))
    return [group] if group[0].histories and not has_rivals else list(by_folder.values())


def _are_rivals(left: list[Root], right: list[Root]) -> bool:
    """For the roots of two folders: each has a history or a job of the same kind, and they are not two splits."""
    kinds = [
        {entry.adapter for root in roots for entry in root.entries if entry.claim.role in (Role.HISTORY, Role.JOB)}
        for roots in (left, right)
    ]
    splits = {hints.split_in(posixpath.basename(roots[0].folder)) for roots in (left, right)}
    nested = right[0].folder.startswith(f"{left[0].folder}/") or left[0].folder.startswith(f"{right[0].folder}/")
    return bool(kinds[0] & kinds[1]) and (len(splits) == 1 or (None in splits and not nested))


# Settings and scores.


class RunsByPlace:
    """Finds the run that a settings or results file belongs to, where it does not lie in a run's own folder."""

    def __init__(self, roots: list[Root]) -> None:
        self._at_home = {root.home: root for root in roots}
        self._below = logs_below(roots)
        self._at_place: dict[Place, list[Root]] = defaultdict(list)
        self._in_folder: dict[str, list[Root]] = defaultdict(list)
        for root in roots:
            self._at_place[of_root(root)].append(root)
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
            or of_split(folder) in self._near
        )

    def root_of(self, file: File) -> Root | None:
        folder = file.folder.path
        if not self._may_have_a_run(folder):
            return None
        has_own_name = bool(hints.own_words(file.stem))
        if has_own_name and len(namesakes := self._at_place.get(of_file(file), [])) == 1:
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
            if len(at_place := self._at_place.get(of_split(folder), [])) == 1 and folder not in self._below:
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
        at_its_place = of_root(root) == of_folder(folder)
        return root if at_its_place or depth_below(folder, root) <= _DEEPEST_ONLY_RUN else None


def _is_one_of_many(file: File) -> bool:
    return _family_sizes(file.folder.names)[family(file.name)] > _MOST_ALIKE


@lru_cache(maxsize=4)
def _family_sizes(names: frozenset[str]) -> dict[str, int]:
    return Counter(map(family, names))


# Console logs. A launch is one start of a job. It may write several logs: output and errors, or one for each rank.


def launch_of(file: File) -> tuple[str, str]:
    """A key that all the logs of one launch share. A cluster may keep the errors in a folder of their own."""
    # Without other ranks beside it, `rank8` is more likely a LoRA rank.
    name = hints.unrotated(file.name)
    may_drop_rank = hints.rank_in(name) is None or hints.without_rank(name, file.folder.names) != name
    name = _STREAM.sub("", _PROCESS.sub("", name) if may_drop_rank else name)
    has_folder_per_stream = not hints.words(_STREAM.sub("", file.folder.name)) and _JOB_NUMBER.search(name)
    return file.folder.parent.path if has_folder_per_stream else file.folder.path, " ".join(hints.words(name))


def launch_order(file: File) -> tuple[int, float]:
    """By job number first: those rise, and unlike file dates they survive a copy."""
    numbers = _JOB_NUMBER.findall(file.name) or re.findall(r"\d{1,12}", hints.job_id_in(file.name) or "")
    is_from_a_scheduler = hints.job_id_in(file.name) or (file.suffix in (".out", ".err") and len(numbers) == 1)
    return int(numbers[0]) if numbers and is_from_a_scheduler else 0, file.modified
