"""Which of a run's metrics and params a person wants to see first."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bridge.model import Param, Run, Series
from bridge.model.points import is_curve
from bridge.model.run import SYSTEM_PREFIX
from bridge.model.settings import param_text
from bridge.parsing import hints
from bridge.support.words import duration_text

_VALUE_CHARS = 24
_OF_THE_CLOCK = frozenset({"time", "runtime", "second", "seconds", "sec", "elapsed"})
_FIRST_PARAMS = ("lr", "batch", "epochs", "steps", "optim", "seed")
_SPELLINGS = {"learning": "lr", "bs": "batch", "batchsize": "batch", "optimizer": "optim"}
_QUALIFIERS = frozenset({"train", "training", "per", "device", "gpu", "global", "micro", "base", "initial", "random"})
_QUALIFIERS |= {"max", "num", "n", "total", "size", "rate", "name", "type"}


class Best(NamedTuple):
    value: float
    step: int


def best_of(series: Series) -> Best | None:
    """None where the name does not say which way is better."""
    sign = 0 if series.summary else hints.direction(series.key)
    if not sign or not (finite := np.isfinite(series.values)).any():
        return None
    at = int(np.where(finite, sign * series.values, -np.inf).argmax())
    return Best(float(series.values[at]), int(series.steps[at]))


def most_telling_metrics(run: Run) -> list[Series]:
    """What is optimised or scored comes first, a whole before its parts, and what never changes last."""

    def rank(series: Series) -> tuple[object, ...]:
        key, values = series.key, series.values
        is_flat = len(series) > 1 and bool((values == values[0]).all())
        is_objective = bool(hints.direction(key)) and hints.has(key, hints.OBJECTIVES)
        parts = len([word for word in hints.words(key) if word not in hints.SPLITS])
        is_a_part = not hints.direction(key) or parts > 2
        # In reinforcement learning the loss says little.
        kind = (not is_objective, -hints.direction(key) * is_objective, not hints.is_measure(key))
        is_minor = not is_curve(key) or hints.has(key, _OF_THE_CLOCK)
        reasons_to_come_last = key.startswith(SYSTEM_PREFIX), series.summary, is_flat, is_minor, is_a_part
        return reasons_to_come_last, kind, parts, -len(series), key

    return sorted(run.metrics.values(), key=rank)


def main_metric(run: Run) -> Series | None:
    """The one to compare runs by: on held-out data, where there is such a one."""
    scored = [series for series in most_telling_metrics(run) if best_of(series)]
    held_out = [series for series in scored if hints.has(series.key, hints.EVALUATING)]
    return next(iter(held_out + scored), None)


def most_telling_params(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (_kind(key), not hints.is_hyperparameter(key), key.count("."), len(key), key))


def main_params(run: Run) -> dict[str, Param]:
    """One each for the learning rate, the batch, the length, the optimizer and the seed."""
    is_set = [key for key, value in run.params.items() if type(value) in (int, float, str) and value not in ("", -1)]
    first: dict[int, str] = {}
    for key in most_telling_params(is_set):
        first.setdefault(_kind(key), key)
    return {key: run.params[key] for kind, key in first.items() if kind < len(_FIRST_PARAMS)}


def _kind(key: str) -> int:
    own = {_SPELLINGS.get(word, word) for word in hints.words(key.rpartition(".")[2].removesuffix("0"))} - _QUALIFIERS
    return next((kind for kind, word in enumerate(_FIRST_PARAMS) if own == {word}), len(_FIRST_PARAMS))


def value_text(value: Param) -> str:
    text = f"{value:.5g}" if isinstance(value, float) else param_text(value)
    return text if len(text) <= _VALUE_CHARS else f"...{text[3 - _VALUE_CHARS :]}"


def duration_of(run: Run) -> str:
    return duration_text(run.duration) if run.duration else ""
