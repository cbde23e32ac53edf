"""The commands as functions. docs/python.md describes them; the options are those of the command line."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from bridge.commands import config
from bridge.commands.export import data_frames
from bridge.commands.keywords import ReadKeywords, StatusKeywords, SyncKeywords, UndoKeywords, VerifyKeywords
from bridge.commands.options import Command, Options
from bridge.commands.results import Report, Standing, SyncResult, VerifyResult
from bridge.commands.survey import inspect, two_runs
from bridge.errors import UsageError
from bridge.model import Run
from bridge.pages.differences import Differences
from bridge.sinks import Sink
from bridge.syncing.engine import one_pass

if TYPE_CHECKING:
    from typing_extensions import Unpack

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Trackers = str | Sink | Iterable[str | Sink]


def read(path: Paths, **options: Unpack[ReadKeywords]) -> Report[Run]:
    """Reads the runs below a path, with no tracker. Raises UsageError where there is none."""
    return inspect(_options("inspect", path, options))


def diff(first: str | os.PathLike[str], second: str | os.PathLike[str], **options: Unpack[ReadKeywords]) -> Differences:
    """What differs between two runs. Raises UsageError unless each path holds exactly one."""
    return Differences.between(*two_runs(_options("inspect", [first, second], options)))


def tables(path: Paths, **options: Unpack[ReadKeywords]) -> tuple[Any, Any]:
    """The runs and their points as two DataFrames, like the files of `runbridge export`. Needs the extra `tables`.

    Raises UsageError where there is no run, or one cannot be read.
    """
    return data_frames(_options("inspect", path, options))


def sync(path: Paths, to: Trackers | None = None, **options: Unpack[SyncKeywords]) -> Report[SyncResult]:
    """Sends what the tracker lacks. A run that fails is a result with an `error`, not an exception.

    `to` is by default that of `runbridge.toml`, else MLflow.
    """
    return one_pass(_options("sync", path, {**options, "to": to}))


def verify(path: Paths, to: Trackers | None = None, **options: Unpack[VerifyKeywords]) -> Report[VerifyResult]:
    """Reads everything back, and names what is missing, changed or doubled."""
    return one_pass(_options("verify", path, {**options, "to": to}))


def status(path: Paths, to: Trackers | None = None, **options: Unpack[StatusKeywords]) -> Standing:
    """Says which runs are pending, failing, newly dead, or without their folders. It changes nothing."""
    return Standing.of(one_pass(_options("status", path, {**options, "to": to})))


def resend(path: Paths, to: Trackers | None = None, **options: Unpack[UndoKeywords]) -> Report[SyncResult]:
    """Sends the runs clean, and retires the old ones. Raises UsageError where that needs `yes=True`."""
    return one_pass(_options("resend", path, {**options, "to": to}))


def retract(path: Paths, to: Trackers | None = None, **options: Unpack[UndoKeywords]) -> Report[SyncResult]:
    """Deletes the runs from the tracker, and keeps them away. Raises UsageError where that needs `yes=True`."""
    return one_pass(_options("retract", path, {**options, "to": to}))


def _options(command: Command, path: Paths, given: Mapping[str, Any]) -> Options:
    options = config.configured(config.from_python(command, path, given), is_a_terminal=False)
    if command != "inspect" and given["to"] is not None and not options.to:
        raise UsageError('`to` is empty; name a tracker, such as "mlflow" or "wandb"')
    return options if options.to else options.updated({"to": ("mlflow",)})
