"""What only a run that a tracker left on disk has."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from bridge.model.series import Series
from bridge.support.digests import digest

TRACKER_TAG, ID_TAG, COLLECTION_TAG = "recorded.by", "recorded.id", "recorded.in"
LABELS_TAG, JOB_TYPE_TAG = "recorded.tags", "recorded.job_type"


def recorded_key(tracker: str, run_id: str, collection: str = "") -> str:
    """A recorded run's identity. Trackers store it, so it never changes. A W&B id is unique only in its project."""
    return digest("recorded", tracker, run_id, collection if tracker == "wandb" else "")


class DataSet(NamedTuple):
    name: str
    digest: str
    source_type: str
    source: str
    context: str = "training"
    """What the run used it for."""


class Parent(NamedTuple):
    key: str
    id: str


@dataclass
class Recording:
    tracker: str
    """The name of the sink for the tracker that wrote it."""
    id: str
    """The run's own, on that tracker."""
    key: str
    """Its `recorded_key`."""
    collection: str = ""
    """Its project or experiment."""
    earlier_key: str | None = None
    """The key without the project. It was sent under that if its folder still lacked the file that names one."""
    copied_from: tuple[str, str] | None = None
    """Set if runbridge itself made this run from a folder: that folder's location, and the run's key there."""
    original: tuple[str, str] | None = None
    """Set if runbridge itself copied this run from another tracker: that tracker, and the run's id there."""
    is_alone: bool = True
    """False once the run has been joined with the training's output folder."""
    more: list[Recording] = field(default_factory=list)
    """The training's other recorded runs: on a second tracker, or where each restart was given a new id."""
    is_named: bool = True
    program: str | None = None
    notes: str | None = None
    labels: list[str] = field(default_factory=list)
    parent: Parent | None = None
    data_sets: list[DataSet] = field(default_factory=list)
    other_keys: dict[str, str] = field(default_factory=dict)
    """A curve's key in the output folder, by its key on the tracker. Once the two are joined, the other way round."""
    on_own_steps: dict[str, Series] = field(default_factory=dict)
    """The curves as the tracker has them, where the output folder counts the steps otherwise."""
    row_counter: str | None = None
    """The name of the step that merely counts logged rows, and so begins at 0 again on a resume."""

    @property
    def every(self) -> list[Recording]:
        return [self, *self.more]
