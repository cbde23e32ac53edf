"""What only a console log knows, and which curves measure a training's speed."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pydantic import BaseModel

JOB_TAG = "slurm.job_id"
Figure = Literal["step_seconds", "tokens_per_second_per_device", "mfu", "peak_memory_bytes"]


class Gauge(NamedTuple):
    """A curve that gives one of the `performance.*` tags."""

    figure: Figure
    scale: float = 1.0
    """From the curve's unit to the tag's."""


class Start(NamedTuple):
    """One call of `runbridge run`."""

    time: float
    ended: float | None
    outputs: list[str]
    """The folders that it is known to have written to, as paths from its console's."""
    is_requeued: bool


class Job(BaseModel):
    """One start of a program. A console log may hold several, and a training may take several."""

    id: str | None = None
    """The scheduler's, which a requeue keeps."""
    outputs: list[str] = []
    """The paths that it says it writes to."""
    start: Start | None = None
    is_of_a_framework: bool = False
    """A framework's grammar read its rows. Otherwise the general rule did, and what they mean is a guess."""
    has_guessed_params: bool = False
    """They were found by their looks among what it printed, and count only where no other file has any."""
    paused: bool = False
    """It stopped as planned, to be resumed."""
    is_aftermath: bool = False
    """It is no new start: the job before it printed this while it was being stopped."""
    is_last: bool = True
    """No other job follows it in its file."""
    is_live: bool = False
    """It shows no end, and has printed something lately."""
