"""The Sink protocol. A *collection* is what a tracker keeps runs in: an experiment or a project."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from bridge.model import Attachment, Param, Series, Status
from bridge.model.attachment import Kind
from bridge.model.recording import DataSet

DEFAULT_COLLECTION = "runbridge"
OWN_TAG_CHARS = 1000
"""No tag that runbridge needs in order to know a run again is longer."""
OWN_FILES = ("files/", "sharding/", "params.json", "runbridge/")
"""The name of each file that a sync gives a run begins with one of these."""
Lack = Literal["missing", "incomplete", "changed"]


@dataclass(frozen=True)
class Destination:
    """The options that say where runs go. Each sink uses those that it knows."""

    tracking_uri: str | None = None
    experiment: str | None = None
    project: str | None = None
    entity: str | None = None
    without_login: bool = False
    """Do not send the environment's login: it is for another server than the one that an options file gave."""


@dataclass(frozen=True)
class Limits:
    """What a tracker can hold. A sink gets only what these declare, and None is no limit.

    Shared code plans by these and never asks which tracker it has.
    """

    param_chars: int | None = None
    tag_chars: int | None = None
    """At least 1,000, where there is a limit."""
    typed_values: bool = True
    """Otherwise params and tags are sent as text."""
    params_can_change: bool = True
    tags_are_params: bool = False
    """Both live in one mapping, where a param wins."""
    chart_names: bool = False
    """Metrics go by `Series.chart_key`, and totals into a summary that has no steps."""
    sorts_by_summary: bool = False
    """It keeps the `summary/*` figures of `Update.summary`, and gives each one's latest in `RemoteRun.summary`."""
    key_is_id: bool = False
    """`create` takes the key as the run's id, and raises KeyTakenError for one that was used before."""
    lock_file: str | None = None
    """Set where one process writes at a time. It is locked for the whole sync."""
    most_params: int | None = None
    most_tags: int | None = None
    """Of one run; at least 30. What does not fit goes into the file `params.json`."""
    key_chars: int = 250
    """`Sink.legal_key` gives no longer name."""
    ignores_case: bool = False
    """`loss` and `Loss` would be one key."""
    knows_failed: bool = False
    """Otherwise a run that has failed is sent as `killed`."""
    attachments: frozenset[Kind] = frozenset()
    """The kinds that it gets in `Update.attachments`. A sink that takes any has `lacking_attachments`."""
    empty_files: bool = True
    """Whether it can hold a file of no bytes."""
    groups: Literal["parent", "label"] | None = None
    """Whether `Update.group` is a parent run's id or a label. The sink gives it back as `RemoteRun.group`."""
    removes_points: bool = False
    """It has `take_back`, so a run is mended in place."""
    replaces_runs: bool = False
    """It has `carry_over` and `retire`, and `read_points` gives times and step keys. `why_irreplaceable` may object.

    `resend` needs this. Unless the sink removes points, a run is also mended by replacing it with a new one.
    With neither, wrong points get a warning.
    """
    keeps_ledger: bool = False
    """It has `file_names`, and cannot list deleted runs. So a ledger in each collection says which were sent."""


@dataclass
class RemoteRun:
    """A run on the tracker. A listing need only fill `tags` with runbridge's own, and `params` as it was asked."""

    id: str
    collection: str
    url: str | None = None
    deleted: bool = False
    name: str | None = None
    status: Status | None = None
    tags: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    metric_keys: frozenset[str] = frozenset()
    summary: dict[str, Any] = field(default_factory=dict)
    handle: Any = None
    """For the sink's own use."""
    description: str | None = None
    """A sink that stores `Update.description` gives it back here."""
    group: str | None = None
    """The parent's id, or the label."""


@dataclass(frozen=True)
class NewRun:
    key: str
    """Derived from the run's location, first points and settings; hex digits."""
    name: str
    started: float
    tags: dict[str, str]
    """They identify the run, so they must be stored by the very call that creates it."""
    source: str
    user: str | None = None
    status: Status = "running"
    points: int = 0
    """How many the first Update will bring. `status` is that Update's too."""
    group: str | None = None
    """The first Update has it too."""
    job_type: str | None = None


@dataclass(frozen=True)
class Lineage:
    """What a training started from and made, for a tracker that has fields for that. Tags say the same."""

    name: str
    """The run's."""
    base_model: str | None = None
    dataset: str | None = None
    checkpoint: str | None = None
    """Where the best one is."""
    checkpoint_step: int | None = None
    data_sets: Sequence[DataSet] = ()
    """As another tracker had them. They stand for `dataset`."""


@dataclass
class Update:
    """What the tracker lacks, under names that it accepts."""

    status: Status
    started: float
    ended: float
    series: list[Series] = field(default_factory=list)
    """Each point has a time."""
    step_keys: dict[str, str] = field(default_factory=dict)
    """For every metric of the run, sent now or earlier, the name of its step."""
    summary: dict[str, float] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    """The files that are JSON tables, with `columns` and `data`."""
    name: str | None = None
    """Set to rename the run."""
    attachments: list[Attachment] = field(default_factory=list)
    """`Attachment.content()` gives a large file as a path, and any other as bytes. Many come in several updates."""
    repairs: frozenset[str] = frozenset()
    """The ids of the attachments that the tracker has, but incomplete or changed."""
    description: str | None = None
    """In Markdown; a sink may ignore it. Like the next two, it is None where it is to stay as it is."""
    group: str | None = None
    """A parent run's id or a label, as `Limits.groups` says."""
    lineage: Lineage | None = None
    """A sink may ignore it."""
    labels: list[str] | None = None
    """Tags without values, such as W&B's, of a run that another tracker had. One of `tags` lists them too."""


@dataclass(frozen=True)
class Handover:
    """One run that takes another's place."""

    old: RemoteRun
    new: RemoteRun
    curves: Mapping[str, str]
    """The old run's metrics, each with the name of its step. Their points are not the sink's to copy."""
    with_own: bool = True
    """False where the new run was sent from the files, so that only what other people added is to be copied."""


class Sink(Protocol):
    """One tracker's API. Subclass it and register the class under the entry point `runbridge.sinks`.

    A sink only stores and reads: runbridge decides what to send. The class is called with a Destination, which should
    be quick. Methods are called from several threads, though for one run at a time.

    Each sink needs `find_runs`, `get_run`, `read_points`, `read_file`, `create`, `append`, `set_tags` and `delete`.
    A method that raises NotImplementedError here is called only where `limits` declare it. The rest are optional.

    Do not retry a write, unless a rate limit has turned it away. Raise TransientError where asking again may help,
    TerminalError where it will not, and FileStoreError where only the place for files is unusable.
    """

    name: str
    """The kind of tracker, such as `mlflow`."""
    address: str
    """Tells this tracker from others of its kind. It is shown, so it holds no secret."""
    limits: Limits

    def collection(self, wanted: Destination) -> str:
        """The experiment or project that a run goes into."""
        return wanted.project or wanted.experiment or DEFAULT_COLLECTION

    def place_for_new_runs(self, collection: str, is_named: bool) -> str:
        """Optional: another collection for the runs that `collection` does not have yet. The sink is open.

        `is_named` is False where the user has not chosen `collection`.
        """
        return collection

    def legal_key(self, key: str) -> str:
        """The nearest name that the tracker accepts."""
        return key

    def local_paths(self) -> list[str]:
        """Optional: the files or folders that are this tracker's store, so that a sync does not read them."""
        return []

    def open(self) -> None:
        """Does the slow part of starting. Creates nothing. May be called again after `close`."""
        return

    def find_runs(
        self, collection: str, location: str | None = None, params: Sequence[str] = ()
    ) -> Iterable[RemoteRun]:
        """The collection's runs, deleted ones too where the tracker lists them. Each has its values of `params`.

        With `location`, only those whose tag `runbridge.location` has that value.
        """
        ...

    def get_run(self, collection: str, run_id: str) -> RemoteRun | None:
        """The run with all its fields. None where there is no such run."""
        ...

    def read_points(self, run: RemoteRun, step_keys: Mapping[str, str]) -> dict[str, Series]:
        """Every stored point of the metrics in `step_keys`, repeats included. Times are needed only to mend."""
        ...

    def read_file(self, run: RemoteRun, name: str) -> bytes | None:
        """None where the run has no such file. May raise FileStoreError."""
        ...

    def lacking_attachments(self, run: RemoteRun, attachments: Sequence[Attachment], thorough: bool) -> dict[str, Lack]:
        """The ids of those that are missing, incomplete or changed. May raise FileStoreError.

        An image that is listed counts as whole, unless `thorough`.
        """
        raise NotImplementedError

    def find_elsewhere(self, collection: str, params: Sequence[str]) -> Iterable[RemoteRun]:
        """Optional: recent runs of other collections that have these params, to warn of a second copy."""
        return []

    def find_sent_elsewhere(self, collection: str) -> Iterable[RemoteRun]:
        """Optional: the runs of other collections that have the tag `runbridge.location`, lest one be sent twice."""
        return []

    def file_names(self, run: RemoteRun) -> list[str]:
        """Of all the run's files, as `read_file` takes them."""
        raise NotImplementedError

    def take_back(self, run: RemoteRun, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        """Removes each point with the step and value of one in `going`, but for as many equal ones as `staying` has.

        It removes all of them or none, and may be repeated.
        """
        raise NotImplementedError

    def why_irreplaceable(self, run: RemoteRun) -> str | None:
        """Optional: what hangs on this run that `carry_over` cannot copy, such as `a registered model points at it`."""
        return None

    def carry_over(self, handover: Handover) -> None:
        """Copies what the new run lacks of the old one's files, and of all else that `RemoteRun` has no field for.

        Returns only once the new run holds it. May be repeated, and may raise FileStoreError.
        """
        raise NotImplementedError

    def retire(self, old: RemoteRun, new: RemoteRun, tags: Mapping[str, str], description: str) -> None:
        """Stores the tags and the description first. Then hands the children over, and hides the run if that can be
        undone. May be repeated.
        """
        raise NotImplementedError

    def writing_one_run(self, more_may_follow: Callable[[], bool]) -> AbstractContextManager[None]:
        """Optional: surrounds a sync's writes to one run. The tracker need hold them only once it is left.

        While it is being left, another thread may call the sink. `more_may_follow` says whether one is about to.
        """
        return nullcontext()

    def create(self, collection: str, new: NewRun) -> RemoteRun:
        """Makes a run, and stores `new.tags` in the same call. Creates the collection too, where it is missing."""
        ...

    def append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        """Returns only once the tracker holds all of it. Tells `progress` how many more points have arrived.

        Where only the place for files is unusable, it stores all the rest first, and then raises FileStoreError.
        """
        ...

    def set_tags(self, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
        """None removes a tag."""
        ...

    def delete(self, run: RemoteRun) -> None:
        """For `retract`. A sync deletes nothing but a run that it has made, and not finished."""
        ...

    def directions(self, collection: str) -> list[str]:
        """Lines that tell a person where to see the runs."""
        return []

    def announcements(self) -> list[str]:
        """What even a quiet sync should say. Each line is returned once."""
        return []

    def close(self) -> None:
        """Lets go of connections and processes."""
        return
