"""Whether a training has stopped short of the length that its settings give, and whether it meant to.

It meant to if it printed an early stop, wrote its results, or has used up its `patience`. Without such a setting, it
did if a held-out score had stopped improving, and the log has been silent for ten minutes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum, auto

import numpy as np

from bridge.link.steps import stride
from bridge.model import Param, Run, Series
from bridge.model.points import by_training_step, last_step
from bridge.parsing import hints
from bridge.parsing.cells import number

_EPOCHS = frozenset({"epoch", "epochs"})
_STEPS = frozenset({"steps", "iter", "iters", "iterations", "timesteps"})
_OF_THE_WHOLE = frozenset({"max", "total", "train", "training"})
_SECTIONS = _OF_THE_WHOLE | hints.SETTINGS | {"trainer", "fit", "run", "experiment"}
_LOOSE_END = 0.02
"""The share of its steps that a finished training may lack in its log, beyond one row."""
_SHORTEST_PATIENCE, _LEAST_GAIN = 2, 0.01


class Length(Enum):
    NOT_SHORT = auto()
    """It has come to its end, has stopped early by its own rule, or nothing says how long it was to be."""
    LEVELLED_OFF = auto()
    """It is short, but a script may well have stopped it there."""
    SHORT = auto()


def length_of(run: Run, settings: Mapping[str, Param], steps_are_counted: bool) -> Length:
    """`settings` are those that the job itself has written down."""
    curves = by_training_step(run.history)
    if not curves or not _is_short(run, curves, settings, steps_are_counted):
        return Length.NOT_SHORT
    patience = _only(value for key, value in settings.items() if _is_a_patience(key))
    scored = [one for one in run.history.values() if hints.direction(one.key) and not one.summary]
    held_out = [one for one in scored if hints.split_in(one.key) not in (None, hints.TRAIN) or hints.is_score(one.key)]
    if patience and any(_has_levelled_off(one, int(patience)) for one in held_out or scored):
        return Length.NOT_SHORT
    is_open = not patience and any(_has_levelled_off(one, _SHORTEST_PATIENCE) for one in held_out)
    return Length.LEVELLED_OFF if is_open else Length.SHORT


def _is_short(run: Run, curves: list[Series], settings: Mapping[str, Param], steps_are_counted: bool) -> bool:
    """A training ends at the first of its limits."""
    epochs = _only(value for key, value in settings.items() if _names_the_length(key, _EPOCHS))
    steps = _only(value for key, value in settings.items() if _names_the_length(key, _STEPS))
    main = max(curves, key=len)
    reached = (last_step(curves) or 0) + max(stride(main.steps), 1)
    if steps and reached >= steps * (1 - _LOOSE_END):
        return False
    if epochs:
        counts: list[np.ndarray] = [one.steps for one in run.history.values() if hints.has(one.step_key, _EPOCHS)]
        counts += [one.values for key, one in run.history.items() if key.rpartition("/")[2].lower() == "epoch"]
        # Without a count of epochs: there are at least as many steps.
        epoch = max((one[-1] + max(np.diff(one[-2:]), default=1) + (one[0] < 1) for one in counts), default=reached)
        return bool(epoch <= epochs if counts else epoch < epochs)
    counts_steps = not steps_are_counted and hints.counter_rank(main.step_key) != hints.COARSEST
    has_other_units = any(hints.has(key, _EPOCHS | {"episode", "episodes"}) and settings[key] for key in settings)
    return bool(steps) and counts_steps and not has_other_units


def _names_the_length(key: str, units: frozenset[str]) -> bool:
    """As `max_epochs` and `trainer.max_steps` do, and `warmup_epochs` and `env.max_steps` do not."""
    section, _, name = key.rpartition(".")
    words = set(hints.words(name)) - {"num", "n", "nb", "of"}
    is_named = len(words & units) == 1 and words - units <= _OF_THE_WHOLE
    is_plain = words != {"epoch"} and (units is _EPOCHS or words - units)
    return bool(is_named and is_plain) and set(hints.words(section)) <= _SECTIONS


def _is_a_patience(key: str) -> bool:
    words = set(hints.words(key))
    return "patience" in words and words.isdisjoint({"lr", "scheduler", "plateau", "reduce"})


def _only(values: Iterable[Param]) -> float | None:
    """The one positive number among them."""
    found = {amount for value in values if type(value) is not bool and (amount := number(value)) and amount > 0}
    return found.pop() if len(found) == 1 else None


def _has_levelled_off(series: Series, rows: int) -> bool:
    """Whether its last rows have brought hardly any gain."""
    values = hints.direction(series.key) * series.values[np.isfinite(series.values)]
    if len(values) <= rows:
        return False
    before = values[:-rows].max()
    return bool(values[-rows:].max() - before <= _LEAST_GAIN * abs(before))
