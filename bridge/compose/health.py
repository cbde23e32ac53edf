"""Whether a training has diverged: its loss or its gradient turned non-finite, and stayed so."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bridge.model import Run, Series
from bridge.model.findings import Divergence
from bridge.model.points import Mask
from bridge.parsing import hints
from bridge.scan.roots import Entry

_MOST_SKIPPED_ROWS = 10
"""With fp16, a step whose gradient overflows is skipped, and the loss scale is halved until it does not."""


def divergence_of(run: Run, checkpoints: Iterable[Entry]) -> Divergence | None:
    curves = [series for series in run.history.values() if not series.summary and len(series)]
    losses = [one for one in curves if hints.is_loss(one.key) and hints.direction(one.key) < 0]
    trained = [one for one in losses if hints.split_in(one.key) in (None, hints.TRAIN)]
    trained = trained or [one for one in losses if np.isfinite(one.values).any()]  # a log of evaluations alone
    gradients = [one for one in curves if _is_a_gradient(one.key)]
    # The Trainer logs a loss that is not finite as 0.
    is_dead = bool(trained) and all(one.values[-1] == 0 or not np.isfinite(one.values[-1]) for one in trained)
    if is_dead:
        # An agent has no loss until it has played enough to learn from.
        has_rewards = any(hints.has(one.key, hints.OBJECTIVES) for one in curves if one not in losses)
        telling = [one for one in trained if np.isfinite(one.values).any() or not has_rewards]
        fewest = 1 + (run.status == "running")
        signs = [one for one in telling + gradients if _stays_bad(one, fewest)]
        signs = signs or [one for one in losses if one not in trained and _stays_bad(one, 1) and telling]
    else:
        signs = [one for one in gradients if np.isfinite(one.values).any() and _stays_bad(one, _MOST_SKIPPED_ROWS)]
    if not signs:
        return None
    axis = max(signs, key=len).step_key
    first = min((one for one in signs if one.step_key == axis), key=_first_bad_step)
    zeros = (_tail_of(one, one.values == 0) for one in trained if one.step_key == axis and first in losses)
    step = min([_first_bad_step(first), *(int(tail[0]) for tail in zeros if len(tail) > 1)])
    logged = np.concatenate([one.steps for one in (first, *trained) if one.step_key == axis])
    found = Divergence(first.key, step, axis, max(logged[logged < step].tolist(), default=None))
    return replace(found, checkpoint=_last_good_checkpoint(found, checkpoints))


def _is_a_gradient(key: str) -> bool:
    words = hints.words(key)
    return any(word.startswith(("grad", "gnorm")) for word in words) and any(word.endswith("norm") for word in words)


def _tail_of(series: Series, is_bad: Mask) -> np.ndarray:
    """The steps from which on every value is bad."""
    good = np.flatnonzero(~is_bad)
    return series.steps[good[-1] + 1 if len(good) else 0 :]


def _first_bad_step(series: Series) -> int:
    return int(_tail_of(series, ~np.isfinite(series.values))[0])


def _stays_bad(series: Series, fewest: int) -> bool:
    """Where it has recovered before, or NaN only marks a row without a value, the last stretch must be the longest."""
    is_bad = ~np.isfinite(series.values)
    stretches = np.diff(np.flatnonzero(np.r_[True, ~is_bad, True])) - 1
    earlier = stretches[1:-1]  # a first stretch may be a warm-up
    return bool(stretches[-1] >= fewest and stretches[-1] > earlier.max(initial=0))


def _last_good_checkpoint(found: Divergence, checkpoints: Iterable[Entry]) -> str | None:
    """A checkpoint counts steps, so a log by epoch cannot tell."""
    if found.last_good_step is None or "epoch" in hints.words(found.step_key):
        return None
    claims = (entry.claim for entry in checkpoints)
    good = [(one.step, one.checkpoint) for one in claims if one.checkpoint and one.step is not None]
    last = max((one for one in good if one[0] <= found.last_good_step), default=None)
    return posixpath.basename(last[1]) if last else None
