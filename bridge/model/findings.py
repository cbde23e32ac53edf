"""What runbridge works out about a training: whether it diverged, what it cost, and where it started from."""

from __future__ import annotations

import re
from dataclasses import dataclass

HEALTH_TAG, DIVERGED = "health", "diverged"
ACTIVE_TAG, DEVICE_HOURS_TAG, LOST_TAG = "compute.active_seconds", "compute.device_hours", "compute.lost_seconds"
PARENT_PATH_TAG, PARENT_STEP_TAG, PARENT_RUN_TAG = "parent.path", "parent.step", "parent.run_id"
PASSING_TAGS = (
    *(HEALTH_TAG, "health.step", "health.metric", ACTIVE_TAG, DEVICE_HOURS_TAG, LOST_TAG),
    *(PARENT_PATH_TAG, PARENT_STEP_TAG, "software.cuda"),
)
"""Tags that a later sync removes where the files no longer bear them out."""

SORTABLE_PREFIX = "summary/"
_SORTABLE = re.compile(rf"{SORTABLE_PREFIX}(best_.+|parameters|bytes_per_device|device_hours|step_seconds)")


def is_sortable_figure(name: str) -> bool:
    """Whether a sync gives that name to a figure, which is no part of a history."""
    return bool(_SORTABLE.fullmatch(name))


@dataclass(frozen=True)
class Divergence:
    key: str
    step: int
    """The first at which `key` is no longer finite."""
    step_key: str
    last_good_step: int | None
    checkpoint: str | None = None
    """The name of the last that was saved while all was well."""

    def tags(self) -> dict[str, str | int]:
        return {HEALTH_TAG: DIVERGED, "health.step": self.step, "health.metric": self.key}


@dataclass(frozen=True)
class Ancestor:
    """The run from whose checkpoint a training started."""

    path: str
    step: int | None = None
    recorded_key: str | None = None
    """Set where a recorded run names it by its id."""
    is_on_disk: bool = False
    """Otherwise the path may be of another machine, or relative."""

    def tags(self) -> dict[str, str | int]:
        return {PARENT_PATH_TAG: self.path} | ({} if self.step is None else {PARENT_STEP_TAG: self.step})
