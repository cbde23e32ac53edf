"""Which of a root's checkpoints, settings and scores are each training's own, and which are left from another."""

from __future__ import annotations

import math
from collections import Counter

from bridge.adapters import Role
from bridge.compose.ending import is_written_by_the_job
from bridge.compose.sources import Source, Sources
from bridge.link.thresholds import EDITED_LATER_SECONDS
from bridge.link.training import Training
from bridge.model import Run
from bridge.model.settings import differing, settings_of
from bridge.parsing.files import upwards
from bridge.scan.roots import Entry, recency
from bridge.support.words import listed

_EPOCH_ROUNDING = 0.01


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


# Files in a run's folder that may be from another training, and so are left out.


def leftovers(sources: list[Source], training: Training[Source], run: Run) -> dict[str, str]:
    """For the path of each file to leave out, the reason. Also adds notes and warnings to `run`."""
    reasons: dict[str, str] = {}
    rivals = Counter(source.facts.format for source in sources if source.facts.alternative)
    for format in (format for format, number in rivals.items() if number > 1):
        entries = [source.entry for source in sources if source.facts.format == format]
        reason = "which one was used is unknown; --exclude the others"
        run.warnings.append(f"left out {listed([entry.short_path for entry in entries])}: {reason}")
        reasons |= {entry.file.path: f"one of several such files: {reason}" for entry in entries}
    if recipes := _other_recipes(sources):
        reason = "which of several such files was used is unknown"
        run.notes.append(f"left out {listed([source.entry.short_path for source in recipes])}: {reason}")
        reasons |= {source.entry.file.path: reason for source in recipes}
    if run.unsettled.half_written or any(
        source.facts.growing and not source.facts.scores for source in training.pieces + sources
    ):
        # A score goes to the last step, which is not known yet.
        reason = "its scores wait until the run's other files are whole"
        reasons |= {source.entry.file.path: reason for source in sources if source.facts.scores}
    for source in sources:
        if not source.checkpoint and (_has_stale_scores(source, training) or _has_stale_settings(source, training)):
            run.notes.append(f"left out {source.entry.short_path}, which is from an earlier end of training")
            reasons[source.entry.file.path] = "it is from an earlier end of training"
        elif _was_edited_since(source, training):
            reason = "it is not the job's own copy, and was changed after the training"
            run.notes.append(f"left out {source.entry.file.name}: {reason}")
            reasons[source.path] = reason
    return reasons


def _was_edited_since(source: Source, training: Training[Source]) -> bool:
    """A project's config goes on changing with its code."""
    if source.entry.claim.role is not Role.SETTINGS or source.facts.scores or not training.pieces:
        return False
    is_newer = source.written > max(piece.written for piece in training.pieces) + EDITED_LATER_SECONDS
    return is_newer and not is_written_by_the_job(source.entry, [piece.entry for piece in training.pieces])


def _other_recipes(sources: list[Source]) -> list[Source]:
    """Settings files of any name that give the same params other values, as a project's `configs/` folder has them."""

    def are_rivals(one: Source, other: Source) -> bool:
        mine, theirs = one.facts.params, other.facts.params
        alike = 2 * len(mine.keys() & theirs.keys()) > max(len(mine), len(theirs))
        return alike and one.entry.file.folder.path == other.entry.file.folder.path and bool(differing(mine, theirs))

    named_freely = (source for source in sources if source.facts.part and not source.facts.scores)
    return [one for one in named_freely if any(are_rivals(one, other) for other in sources if not other.facts.scores)]


def _has_stale_scores(source: Source, training: Training[Source]) -> bool:
    if not source.facts.scores or not training.history or source.scored_step is not None:
        return False
    epoch = next((score.values[0] for score in source.facts.scores if score.key == "epoch"), None)
    if epoch is not None and "epoch" in training.history:
        ahead = float(epoch - training.history["epoch"].values[-1])
        if ahead <= _EPOCH_ROUNDING:
            return ahead < -_EPOCH_ROUNDING
    written = max(other.entry.file.modified for other in training.pieces)
    return training.finished is False and source.entry.file.modified < written


def _has_stale_settings(source: Source, training: Training[Source]) -> bool:
    earlier = source.facts.saved_with_model and source.entry.file.modified < training.started < math.inf
    return earlier and bool(differing(settings_of(source.facts.params), training.settings))
