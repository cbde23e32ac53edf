"""Which of a root's trainings each checkpoint, and each file without a history, belongs to."""

from __future__ import annotations

from bridge.adapters import Role
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry, recency
from bridge.reading.sources import Sources
from bridge.reading.timeline import Timeline


class Shares:
    def __init__(self, timelines: list[Timeline], sources: Sources) -> None:
        self._is_one_training = len(timelines) == 1
        self.checkpoints: dict[Timeline, dict[str, Entry]] = {timeline: {} for timeline in timelines}
        self._latest = timelines[-1]
        self._last_writers = {
            source.entry.claim.root: timeline for timeline in timelines for source in timeline.sources
        }
        """For each folder with a history, the training that last wrote to it."""
        for timeline in timelines:
            for source in timeline.sources:
                for entry in (source.entry, *sources.covered.get(source.entry.file.path, ())):
                    if entry.claim.checkpoint:
                        self.checkpoints[timeline][entry.claim.checkpoint] = entry
                    elif source.facts.snapshot:
                        self._latest = self._last_writers[entry.claim.root] = timeline
        self._owned = {checkpoint for found in self.checkpoints.values() for checkpoint in found}

    def _last_writer(self, entry: Entry) -> Timeline:
        return next(
            (self._last_writers[path] for path in upwards(entry.claim.root) if path in self._last_writers), self._latest
        )

    def is_shared(self, timeline: Timeline, entry: Entry) -> bool:
        """Whether the file lies with another trial, but is this one's too: folds or seeds share their settings."""
        of_a_search = timeline.trial is not None and not self.checkpoints[timeline]
        plain = entry.claim.role is not Role.WEIGHTS and not entry.claim.checkpoint
        return of_a_search and plain and timeline is not self._last_writer(entry)

    def preference(self, timeline: Timeline, entry: Entry) -> tuple[float, ...] | None:
        """How surely the file is this training's, as a key to sort by. None where it is another's.

        First come the checkpoints that hold its history, then the files outside checkpoints, then other checkpoints.
        """
        checkpoint = entry.claim.checkpoint
        if checkpoint in self._owned:
            return (2, recency(entry)) if checkpoint in self.checkpoints[timeline] else None
        if timeline is not self._last_writer(entry) and not self.is_shared(timeline, entry):
            return None
        if checkpoint:
            if not self._is_one_training and entry.claim.role is not Role.JOB:
                return None
            return 0, recency(entry), 0 if entry.claim.step else entry.file.modified
        # Of a training that resumed into another folder, the later folder's files count.
        roots = [source.entry.claim.root for source in timeline.sources]
        holding = (at for at, root in enumerate(roots) if f"{entry.claim.root}/".startswith(f"{root}/"))
        return 1, max(holding, default=-1)

    def concerns(self, timeline: Timeline, entry: Entry) -> bool:
        """Whether this training is to be warned if the file is damaged."""
        orphan = entry.claim.checkpoint not in self._owned and timeline is self._last_writer(entry)
        return orphan or self.preference(timeline, entry) is not None
