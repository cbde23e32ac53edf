"""What one file says, and the run that many files add up to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation

from bridge.model.attachment import Attachment
from bridge.model.edits import NO_EDITS, Edits
from bridge.model.ending import Exit, Status
from bridge.model.findings import ACTIVE_TAG, Ancestor, Divergence
from bridge.model.job import Gauge, Job
from bridge.model.live_names import LiveNames
from bridge.model.recording import Recording
from bridge.model.series import Series
from bridge.model.sharding import Sharding

Param = Any
"""None, a bool, a number, a string, or a list of such values."""
Tag = str | int | float
Span = tuple[float, float]
"""A start and an end, in seconds since the epoch."""
Attachments = Annotated[list[Attachment], SkipValidation, Field(exclude=True, repr=False)]
SYSTEM_PREFIX = "system/"
MACHINE_PREFIX = "machine/"
"""In its place in a chart's name, since W&B keeps `system/` for its own curves."""
SAMPLE_KEY = f"{MACHINE_PREFIX}sample"
"""The name of the step of the `system/` metrics, which counts their samples."""


class Hardware(BaseModel):
    """The training's machines, as far as a file recorded them."""

    accelerator: str | None = None
    gpu_name: str | None = None
    gpu_count: int | None = None
    """Per node."""
    gpu_memory_bytes: int | None = None
    """Per GPU."""
    gpu_driver: str | None = None
    world_size: int | None = None
    nodes: int | None = None

    def tags(self) -> dict[str, Tag]:
        return {f"hardware.{name.replace('gpu_', 'gpu.')}": value for name, value in self if value is not None}


class Facts(BaseModel):
    """What an adapter found in one file. Only `format` is required; a simple log needs just `series` and `params`."""

    format: str
    """The format's name, as `inspect` shows it."""
    series: list[Series] = []
    """The curves."""
    abandoned: list[Series] = []
    """Points that a restart within this file trained over."""
    scores: list[Series] = []
    """Final results without a step: one point each, whose step is ignored."""
    best: Series | None = None
    """The best value that the framework recorded, at its step."""
    system: list[Series] = []
    """Samples of the machine's load, under `system/`. Their steps count the samples."""
    attachments: Attachments = []
    """Images, histograms and tables, each with its step. Their content is read only when it is sent."""

    snapshot: bool = False
    """The file holds the whole history up to a checkpoint. Otherwise it is a piece of a log."""
    stream: str | None = None
    """Pieces of one stream follow each other, and a later one may be a restart. By default a file is its own."""
    session: str | None = None
    """Streams of one session, such as `train/` and `validation/`, belong to one run. By default, the stream."""
    resumes_after: int | None = None
    """The piece begins in the middle of a training, which had logged this step."""
    continues: str | None = None
    """The folder that holds that training's earlier part."""
    restarts_at: int | None = None
    """The file declares void what its stream logged earlier from this step on."""
    part: str | None = None
    """What the file is about, such as `val`. It is put before any key that another of the run's files also has."""
    trial: str | None = None
    """A label such as `fold=1`. Pieces with different labels are never one run."""
    group: str | None = None
    """The group that the training asked for."""
    search: str | None = None
    """The folder of the search or multirun that this training is a trial of."""
    earlier: list[Facts] = []
    """Other trainings that the file holds before this one, the oldest first."""
    steps_counted: bool = False
    """The file lacks global steps, so these were worked out, and yield to those of another file."""

    job: Job | None = None
    """What a file with the role CONSOLE knows of the job. `earlier` then holds the jobs before this one."""
    command: Facts | None = None
    """For a job in the console of `runbridge run`: what that recorded of it."""
    gauges: dict[str, Gauge] = {}
    """The curves that measure speed or memory, by key. Each gives a `performance.*` tag."""

    params: dict[str, Param] = {}
    """The training's settings, as they were given."""
    derived_params: dict[str, Param] = {}
    """Arguments as the training resolved them, used where no file has them as they were given."""
    tags: dict[str, Tag] = {}
    hardware: Hardware = Hardware()
    software: dict[str, str] = {}
    """Versions, by package. Each gives a `software.*` tag."""
    sharding: Sharding | None = None
    """The model's arrays, and how they were laid out over devices."""
    item: str = ""
    """Which of a checkpoint's several trees the arrays belong to."""
    saved_with_model: bool = False
    """The file is written along with a checkpoint, so one from before a training began is a leftover."""
    secrets: Annotated[frozenset[str], Field(exclude=True, repr=False)] = frozenset()
    """Secrets that the file names outside its params and tags. They are masked in the whole run."""
    rank: int = 0
    """Where files contradict each other, the higher rank wins."""

    name: str | None = None
    """The run's name. Without one, it is named after its path."""
    step: int | None = None
    """How far the training had come, where that is beyond the last point."""
    finished: bool | None = None
    """None where the format has no notion of an end."""
    exit: Exit | None = None
    """Why the training stopped short. It holds until the history goes beyond `step`, or beyond this file's time."""
    started: float | None = None
    ended: float | None = None
    """Like `started`, in seconds since the epoch."""
    runtime: float | None = None
    """How many seconds the framework says that it ran, since its last start."""
    attempts: list[Span] = []
    """For a file that holds several starts of a training: when each ran."""
    restarts: list[str] = []
    """Why each of those starts but the last ended."""
    dated_steps: list[tuple[int, float]] = []
    """Some steps with the times that the file states, where those are not exact enough to be the points' own."""
    parent: str | None = None
    """The checkpoint or run that the training is said to have started from."""
    evaluates: str | None = None
    """For results: the path of the model that they are of."""

    makes_run: bool = True
    """False where this file turns out to be no evidence of a run, whatever its role."""
    uncommitted: bool = False
    """The checkpoint that holds this file is incomplete, and is left out."""
    growing: bool = False
    """The file's end was held back, as it may be half-written."""
    alternative: bool = False
    """One of several settings files of its format that a folder may hold; used only where it is alone."""
    logged_to: list[str] = []
    """The trackers that the framework's own logger wrote to."""
    logged_under: dict[str, str] = {}
    """Params by which such a logger's run is recognised."""
    destination: dict[str, str] = {}
    """The `experiment` and `project` that the training asked for."""
    live_names: Annotated[LiveNames | None, SkipValidation, Field(exclude=True, repr=False)] = None
    """How that logger names the params, for `--names live`."""
    edits: Annotated[Edits, SkipValidation, Field(exclude=True, repr=False)] = NO_EDITS
    """The drops and renames that the training asked for."""

    warnings: list[str] = []
    """What is wrong with the file. runbridge adds its name."""
    notes: list[str] = []
    """Things left out by rule, which are no fault."""
    open_step: int | None = None
    """The step of a last row that has no line break, so that its last number may lack digits."""


class Origin(BaseModel):
    """What a run's id derives from. `origin.py` works it out."""

    first_step: int | None = None
    first_points: list[tuple[str, float]] = []
    settings: str = ""
    facts: str = ""
    """Stands for a run that has no history."""


@dataclass(frozen=True, order=True)
class Ignored:
    """A file or folder that looks like part of a run, and was not used."""

    path: str
    reason: str
    lost: bool = False
    """It may hold data that reaches no tracker, which is a warning."""


@dataclass(frozen=True)
class Group:
    """Runs that belong together."""

    name: str
    folder: str | None = None
    """For a search that the files record, a digest of its folder: two searches may have one name."""
    recorded_as: Literal["label", "parent"] | None = None
    """How a recorded run had its group. A label gets no parent run; a parent is itself a recorded run."""

    @property
    def is_given(self) -> bool:
        return not (self.folder or self.recorded_as)


class Dating(BaseModel):
    """What dates a run's points, beyond their own times."""

    runtime: float | None = None
    """Where times are estimated: how long the framework says that it ran, since its last start."""
    dated_steps: list[tuple[int, float]] = []
    """Where times are estimated: steps with the times that a log states, or else with their checkpoints' dates."""
    stated: list[tuple[int, float]] = []
    """Some steps with their times, which its points lack: those that were trained over, and `Facts.dated_steps`."""
    attempts: list[Span] = []
    """When its processes ran, as far as the files say. They may overlap."""
    first_logged: dict[str, tuple[int, float]] = {}
    """For each format with wall times, the step and time of its first point."""


class Unsettled(BaseModel):
    """What of a run's files may read otherwise in a minute."""

    growing: bool = False
    """They must be read again even if they look unchanged, as when one was half-written or a job is live."""
    half_written: list[str] = []
    """Warnings about what was half-written, which a sync that another will follow leaves out."""
    open_step: int | None = None
    """See `Facts.open_step`."""


class Provenance(BaseModel):
    """Where a run's points came from, for a sync that must tell which of its earlier ones are wrong."""

    set_aside: dict[str, Series] = {}
    """Rows that are not the run's under their own key and step: a later rank's, or a printed copy of a better log.

    A sync may have sent them before the other files were there.
    """
    printed: dict[str, Series] = {}
    """The curves as the console log alone gives them, where better files have the history."""
    scores: dict[str, int] = {}
    """For each key, how many of its last points come from a results file, which a later evaluation may replace."""
    stepless: list[str] = []
    """The keys of the scores that have no step of their own, and so lie wherever the history ends."""


class OwnLogger(BaseModel):
    """What the framework's own logger did, or was asked to do. `Facts` describes the fields."""

    logged_to: list[str] = []
    logged_under: dict[str, str] = {}
    destination: dict[str, str] = {}
    live_names: Annotated[LiveNames | None, SkipValidation, Field(exclude=True, repr=False)] = None


class Run(BaseModel):
    """One training, assembled from its files and redacted. An unreadable one has an `error` and no status."""

    name: str
    path: str
    """The run's root, resolved and redacted."""
    status: Status | None = None
    error: str | None = None
    warnings: list[str] = []
    notes: list[str] = []
    formats: list[str] = []

    metrics: dict[str, Series] = {}
    abandoned: dict[str, Series] = {}
    provenance: Provenance = Field(default_factory=Provenance, exclude=True, repr=False)
    params: dict[str, Param] = {}
    derived_params: list[str] = []
    """The params that come from `Facts.derived_params`."""
    tags: dict[str, Tag] = {}
    """Every tag but runbridge's own, those of `hardware` and `sharding` included."""
    hardware: Hardware = Hardware()
    sharding: Sharding | None = None
    attachments: Attachments = []
    group: Group | None = None
    recording: Annotated[Recording | None, SkipValidation, Field(exclude=True, repr=False)] = None
    """Set where a tracker had the run."""
    says_finished: bool = Field(default=False, exclude=True, repr=False)
    """A file records a clean end. `status` is also `finished` where the files have no notion of an end."""
    is_short: bool = Field(default=False, exclude=True, repr=False)
    """Only its settings show that it has not come to its end."""

    divergence: Divergence | None = None
    ancestor: Ancestor | None = None
    best_checkpoint: str | None = None
    """Where it is now, or else where the training had it."""
    checkpoint: str | None = None
    """The latest checkpoint's folder."""
    checkpoint_step: int | None = None
    saved_step: int | None = None
    """The step of the latest checkpoint that holds the history."""
    trial: str | None = None
    """Set for one of several trainings that are meant to share the root, so that a later one does not replace it."""
    started: float = 0.0
    ended: float = 0.0
    times_estimated: bool = True
    dating: Dating = Field(default_factory=Dating)
    modified: float = 0.0
    unsettled: Unsettled = Field(default_factory=Unsettled)
    owner: str | None = None
    origin: Origin = Origin()
    files: dict[str, str] = {}
    """For `--explain`: what each file gave."""
    joined_because: dict[str, str] = {}
    """For `--explain`: why each of those files is part of this run."""

    own_logger: OwnLogger = Field(default_factory=OwnLogger)
    edits: Annotated[Edits, SkipValidation, Field(exclude=True, repr=False)] = NO_EDITS
    """To be applied when the run is sent or shown."""

    @property
    def duration(self) -> float | None:
        """In seconds, without the waits between attempts, where the files record it."""
        if isinstance(active := self.tags.get(ACTIVE_TAG), int | float):
            return active
        return self.dating.runtime if self.times_estimated else self.ended - self.started or None

    @property
    def history(self) -> dict[str, Series]:
        """The metrics of the training, without those of its machine."""
        return {key: series for key, series in self.metrics.items() if not key.startswith(SYSTEM_PREFIX)}
