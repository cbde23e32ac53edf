"""One metric's history, held as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, SkipValidation

_AS_LIST = PlainSerializer(lambda column: column.tolist(), when_used="json")
Steps = Annotated[NDArray[np.int64], SkipValidation, _AS_LIST]
Floats = Annotated[NDArray[np.float64], SkipValidation, _AS_LIST]

LATEST_TIME = 1e11
"""In seconds since the epoch. A larger number is in milliseconds, or no time at all."""


def is_a_time(seconds: Any) -> Any:
    """For one number, or for each of an array."""
    return (seconds > 0) & (seconds < LATEST_TIME)


class Precision(BaseModel):
    """How far a source's rounding may have moved a value."""

    model_config = ConfigDict(frozen=True)

    absolute: float = 0.0
    relative: float = 0.0
    float32: bool = False

    def coarser(self, other: Precision) -> Precision:
        if other == self:
            return self
        return Precision(**{name: max(value, getattr(other, name)) for name, value in self})


EXACT = Precision()


class Series(BaseModel):
    """The points of one key, ordered by step and, within a step, as logged. Build one with `Series.of`."""

    model_config = ConfigDict(arbitrary_types_allowed=True, frozen=True)

    key: str
    steps: Steps
    values: Floats
    times: Floats
    """Seconds since the epoch; NaN where no file recorded one."""
    chart_key: str
    """The name that the framework's own W&B logger gives the key."""
    step_key: str = "step"
    """The name of the step, as that logger has it."""
    summary: bool = False
    """A total or a best value, not a curve."""
    precision: Precision = EXACT

    @classmethod
    def of(cls, key: str, steps: ArrayLike, values: ArrayLike, times: ArrayLike | None = None, **more: Any) -> Series:
        """Takes points in any order."""
        step_column = np.asarray(steps, dtype=np.int64)
        series = cls(
            key=key,
            steps=step_column,
            values=np.asarray(values, dtype=np.float64),
            times=np.full(len(step_column), np.nan) if times is None else np.asarray(times, dtype=np.float64),
            **{"chart_key": key, **more},
        )
        if not len(series.steps) == len(series.values) == len(series.times):
            raise ValueError(f"the steps, values and times of {key!r} differ in length")
        return series._by_step()

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, which: NDArray[Any] | slice) -> Series:
        """The points that a mask, a slice or an array of positions selects."""
        return self.but(steps=self.steps[which], values=self.values[which], times=self.times[which])

    def but(self, **changes: Any) -> Series:
        return self.model_copy(update=changes)

    def followed_by(self, others: Sequence[Series]) -> Series:
        if not others:
            return self
        parts = [self, *others]
        return self.but(
            steps=np.concatenate([part.steps for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            times=np.concatenate([part.times for part in parts]),
            precision=reduce(Precision.coarser, (part.precision for part in parts)),
        )._by_step()

    def _by_step(self) -> Series:
        if (self.steps[1:] < self.steps[:-1]).any():
            return self.take(np.argsort(self.steps, kind="stable"))
        return self
