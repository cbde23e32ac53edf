"""Says what each file gave to a run, or why it gave nothing, in a list that is short enough to read."""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from bridge.adapters import Role
from bridge.compose.sources import Sources
from bridge.model import Facts, Ignored
from bridge.model.points import count, has_a_curve
from bridge.model.redaction import Secrets
from bridge.parsing.files import LFS_POINTER, parent_of
from bridge.support.words import counted, listed

_MOST_IN_A_FOLDER = 10
_MOST_BELOW_A_FOLDER = 100


def what_it_gave(facts: Facts) -> str:
    amounts: dict[str, int] = {
        "point": count(facts.series),
        "abandoned point": count(facts.abandoned),
        "final score": len(facts.scores),
        "param": len(facts.params | facts.derived_params),
        "array": len(facts.sharding.arrays) if facts.sharding else 0,
        **Counter(str(one.kind) for one in facts.attachments),
    }
    others: dict[str, object] = {
        "hardware": facts.hardware.tags(),
        "versions": facts.software,
        "times": facts.started or facts.ended,
        "its command": facts.command,
        "the end": facts.job and (facts.exit or facts.finished),
    }
    parts = [counted(number, noun) for noun, number in amounts.items() if number]
    return f"{facts.format}: {', '.join(parts + [name for name, known in others.items() if known]) or 'nothing'}"


def by_cause(damaged: Iterable[tuple[str, str]]) -> list[str]:
    """One message for each cause, from pairs of a file's name and what is wrong with it."""
    names = defaultdict(list)
    for name, cause in damaged:
        names[cause].append(name)
    return [f"{listed(files, 3)}: {cause}" for cause, files in names.items()]


def unused_files(sources: Sources, used: set[str], reasons: dict[str, str]) -> Iterator[tuple[Ignored, bool]]:
    """Each file that no run uses, and whether that is routine, as when a later file has the same content."""
    damage = {damage.entry.file.path: damage.cause for damage in sources.damaged}
    covered = {older.file.path for olders in sources.covered.values() for older in olders}
    for entry in (entry for entry in sources.root.entries if entry.file.path not in used):
        path, source = entry.file.path, sources.read(entry) if sources.was_read(entry) else None
        if reason := damage.get(path) or reasons.get(path):
            yield Ignored(path, reason, lost=reason == LFS_POINTER and not used), False
        elif entry.claim.checkpoint in sources.uncommitted:
            yield Ignored(path, "its checkpoint is not committed"), False
        elif path in covered:
            yield Ignored(path, "a later checkpoint holds the same history"), True
        elif entry.claim.role is Role.CONSOLE and not used and source and has_a_curve(source.facts.series):
            yield Ignored(path, "its few rows show no training; if they are one's, name it with --include", True), False
        elif entry.claim.role is Role.CONSOLE and not used and source and source.facts.warnings:
            yield Ignored(path, source.facts.warnings[0], lost=True), False
        elif entry.claim.role is Role.CONSOLE:
            why = "it is another job's console log" if used else "it is a console log"
            yield Ignored(path, f"{why}, and shows no training"), False
        elif source and source.facts.warnings and not source.facts.series:
            yield Ignored(path, source.facts.warnings[0], lost=True), False
        elif source and source.facts.series:
            yield Ignored(path, "a later file starts over, and replaces all its points", lost=True), False
        elif source and source.facts.attachments and not used:
            yield Ignored(path, "it has media, but no metrics that would make a run", lost=True), False
        elif not used:
            yield Ignored(path, "it records no metrics, arrays or job, so it makes no run"), False
        elif source and not entry.claim.checkpoint:
            yield Ignored(path, "it adds nothing to the run"), True
        else:
            yield Ignored(path, "the run uses a newer copy"), True


# The list of what was ignored.


def folded(ignored: Iterable[Ignored], secrets: Secrets) -> list[Ignored]:
    """Redacted and sorted. Where a folder has many entries with one reason, the folder stands for them."""
    by_reason: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for one in ignored:
        by_reason[one.reason, one.lost].add(one.path)
    return sorted(
        Ignored(
            secrets.path(path), secrets.text(reason if number == 1 else f"{reason} ({number:,} in this folder)"), lost
        )
        for (reason, lost), paths in by_reason.items()
        for path, number in _fold(paths, _MOST_IN_A_FOLDER if lost else _MOST_BELOW_A_FOLDER).items()
    )


def _fold(paths: set[str], most_below: int) -> dict[str, int]:
    """For each path that is left, how many it stands for."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.rpartition("/")[0]].append(path)
    groups: dict[str, dict[str, int]] = {}
    for beside in by_folder.values():
        kept = beside[: _MOST_IN_A_FOLDER + 1]  # enough to fold them, so the first may count for a data set's rest
        groups |= {path: {path: 1} for path in kept} | {kept[0]: {kept[0]: 1 + len(beside) - len(kept)}}
    for depth in range(max(path.count("/") for path in groups), 0, -1):
        above: dict[str, dict[str, int]] = defaultdict(dict)
        for path, group in groups.items():
            above[parent_of(path) if path.count("/") == depth and posixpath.basename(path) else path].update(group)
        groups = {
            folder: {folder: sum(group.values())} if _too_many(folder, group, most_below) else group
            for folder, group in above.items()
        }
    return {path: number for group in groups.values() for path, number in group.items()}


def _too_many(folder: str, paths: Collection[str], most_below: int) -> bool:
    return len(paths) > most_below or sum(parent_of(path) == folder for path in paths) > _MOST_IN_A_FOLDER
