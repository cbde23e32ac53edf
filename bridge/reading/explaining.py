"""Says what each of a root's files gave to a run, or why it gave nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from bridge.adapters import Role
from bridge.model import Facts, Ignored
from bridge.model.points import count, has_a_curve
from bridge.reading.sources import Sources
from bridge.support.words import counted, listed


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
            yield Ignored(path, reason), False
        elif entry.claim.checkpoint in sources.uncommitted:
            yield Ignored(path, "its checkpoint is not committed"), False
        elif path in covered:
            yield Ignored(path, "a later checkpoint holds the same history"), True
        elif entry.claim.role is Role.CONSOLE and not used and source and has_a_curve(source.facts.series):
            why = "it is a console log with evaluations only; if they are a training's, describe them with --pattern"
            yield Ignored(path, why, lost=True), False
        elif entry.claim.role is Role.CONSOLE:
            why = "it is another job's console log" if used else "it is a console log"
            yield Ignored(path, f"{why}, and shows no training"), False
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
