"""Which of a root's trainings each checkpoint, and each file without a history, belongs to."""

from __future__ import annotations

from bridge.adapters import Role
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry, recency
from bridge.reading.sources import Sources
from bridge.reading.timeline import Timeline


class Shares:
    def __init__(self, timelines: list[Timeline], sources: Sources) -> None:
        self.alone = len(timelines) == 1
        self.checkpoints: dict[Timeline, dict[str, Entry]] = {timeline: {} for timeline in timelines}
        self._latest = timelines[-1]
        self._tops = {source.entry.claim.root: timeline for timeline in timelines for source in timeline.sources}
        """For each folder with a history, the training that last wrote to it."""
        for timeline in timelines:
            for source in timeline.sources:
                for entry in (source.entry, *sources.covered.get(source.entry.file.path, ())):
                    if entry.claim.checkpoint:
                        self.checkpoints[timeline][entry.claim.checkpoint] = entry
                    elif source.facts.snapshot:
                        self._latest = self._tops[entry.claim.root] = timeline
        self._owned = {checkpoint for found in self.checkpoints.values() for checkpoint in found}

    def _top(self, entry: Entry) -> Timeline:
        return next((self._tops[path] for path in upwards(entry.claim.root) if path in self._tops), self._latest)

    def is_shared(self, timeline: Timeline, entry: Entry) -> bool:
        """The folds or seeds of one script have its settings in common."""
        of_a_search = timeline.trial is not None and not self.checkpoints[timeline]
        plain = entry.claim.role is not Role.WEIGHTS and not entry.claim.checkpoint
        return of_a_search and plain and timeline is not self._top(entry)

    def preference(self, timeline: Timeline, entry: Entry) -> tuple[float, ...] | None:
        """A checkpoint that holds the history is surely this training's; files at the top may be left over."""
        checkpoint = entry.claim.checkpoint
        if checkpoint in self._owned:
            return (2, recency(entry)) if checkpoint in self.checkpoints[timeline] else None
        if timeline is not self._top(entry) and not self.is_shared(timeline, entry):
            return None
        if checkpoint:
            return (
                (0, recency(entry), 0 if entry.claim.step else entry.file.modified)
                if self.alone or entry.claim.role is Role.JOB
                else None
            )
        # Of a training that resumed into another folder, the later folder's files count.
        roots = [source.entry.claim.root for source in timeline.sources]
        return 1, max(
            (at for at, root in enumerate(roots) if f"{entry.claim.root}/".startswith(f"{root}/")), default=-1
        )

    def concerns(self, timeline: Timeline, entry: Entry) -> bool:
        orphan = entry.claim.checkpoint not in self._owned and timeline is self._top(entry)
        return orphan or self.preference(timeline, entry) is not None
