"""Which of a root's trainings each checkpoint, and each file without a history, belongs to."""

from __future__ import annotations

from bridge.adapters import Role
from bridge.link.training import Training
from bridge.parsing.files import upwards
from bridge.reading.entry import Entry, recency
from bridge.reading.sources import Source, Sources


class Shares:
    def __init__(self, trainings: list[Training[Source]], sources: Sources) -> None:
        self._is_one_training = len(trainings) == 1
        self.checkpoints: dict[Training[Source], dict[str, Entry]] = {training: {} for training in trainings}
        self._latest = trainings[-1]
        self._last_writers = {source.entry.claim.root: training for training in trainings for source in training.pieces}
        """For each folder with a history, the training that last wrote to it."""
        for training in trainings:
            for source in training.pieces:
                for entry in (source.entry, *sources.covered.get(source.entry.file.path, ())):
                    if entry.claim.checkpoint:
                        self.checkpoints[training][entry.claim.checkpoint] = entry
                    elif source.facts.snapshot:
                        self._latest = self._last_writers[entry.claim.root] = training
        self._owned = {checkpoint for found in self.checkpoints.values() for checkpoint in found}

    def _last_writer(self, entry: Entry) -> Training[Source]:
        return next(
            (self._last_writers[path] for path in upwards(entry.claim.root) if path in self._last_writers), self._latest
        )

    def is_shared(self, training: Training[Source], entry: Entry) -> bool:
        """Whether the file lies with another trial, but is this one's too: folds or seeds share their settings."""
        of_a_search = training.trial is not None and not self.checkpoints[training]
        plain = entry.claim.role is not Role.WEIGHTS and not entry.claim.checkpoint
        return of_a_search and plain and training is not self._last_writer(entry)

    def preference(self, training: Training[Source], entry: Entry) -> tuple[float, ...] | None:
        """How surely the file is this training's, as a key to sort by. None where it is another's.

        First come the checkpoints that hold its history, then the files outside checkpoints, then other checkpoints.
        """
        checkpoint = entry.claim.checkpoint
        if checkpoint in self._owned:
            return (2, recency(entry)) if checkpoint in self.checkpoints[training] else None
        if training is not self._last_writer(entry) and not self.is_shared(training, entry):
            return None
        if checkpoint:
            if not self._is_one_training and entry.claim.role is not Role.JOB:
                return None
            return 0, recency(entry), 0 if entry.claim.step else entry.file.modified
        # Of a training that resumed into another folder, the later folder's files count.
        roots = [source.entry.claim.root for source in training.pieces]
        holding = (at for at, root in enumerate(roots) if f"{entry.claim.root}/".startswith(f"{root}/"))
        return 1, max(holding, default=-1)

    def concerns(self, training: Training[Source], entry: Entry) -> bool:
        """Whether this training is to be warned if the file is damaged."""
        orphan = entry.claim.checkpoint not in self._owned and training is self._last_writer(entry)
        return orphan or self.preference(training, entry) is not None
