"""Every option, declared once. The command line, the Python API, the callbacks and the cache key derive from this."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from bridge.errors import UsageError
from bridge.sinks.base import OWN_PREFIX, Destination
from bridge.support.digests import digest

Command = Literal["sync", "verify", "inspect"]
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST_INTERVAL = 52 * _UNITS["w"]
_SYNC, _TRACKER, _INSPECT = ("sync",), ("sync", "verify"), ("inspect",)


@dataclass(frozen=True)
class Flag:
    """How an option is offered."""

    help: str | None
    """None hides it."""
    metavar: str | None = None
    only: tuple[str, ...] = ("sync", "verify", "inspect")
    """The commands that take it."""
    spelling: str | None = None
    """On the command line, where that is not its name."""
    python: bool = True
    callbacks: bool = False
    shapes: bool = False
    """It changes what a folder's runs look like, so a cached result holds only while it stays."""


def _option(default: object, *flag: Any, **more: Any) -> Any:
    extra: Any = {"flag": Flag(*flag, **more)}
    return Field(default, json_schema_extra=extra)


_where = partial(_option, None, only=_TRACKER, callbacks=True)
_shaping = partial(_option, callbacks=True, shapes=True)
_terminal = partial(_option, python=False)


def _seconds(duration: object) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if duration == "never":
        return math.inf
    if match := re.fullmatch(r"(\d+\.?\d*)\s*([smhdw]?)", str(duration).strip()):
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError(f"takes a duration such as 90s, 10m, 24h or 30d, not {duration!r}")


def _several(given: Any) -> tuple[Any, ...]:
    many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(os.fspath(one) if isinstance(one, os.PathLike) else one for one in many)


Seconds = Annotated[float, BeforeValidator(_seconds)]
Several = Annotated[tuple[Any, ...], BeforeValidator(_several)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    command: Command
    paths: Several

    to: Several = _option((), "The tracker; may be given twice.", "mlflow|wandb", _TRACKER, callbacks=True)
    tracking_uri: str | None = _where("[default: MLFLOW_TRACKING_URI, else sqlite:///mlflow.db]", "URI")
    experiment: str | None = _where(
        "Takes {1} and {2}.  [default: MLFLOW_EXPERIMENT_NAME, else the recorded one, else runbridge]", "NAME"
    )
    project: str | None = _where(
        "Takes {1} and {2}.  [default: WANDB_PROJECT, else the recorded one, else runbridge]", "NAME"
    )
    entity: str | None = _where("[default: WANDB_ENTITY, else the login's]", "NAME")
    run_id: str | None = _option(None, "A run that a framework logged live.", "ID", _TRACKER)

    name: str | None = _shaping(None, "The run's name. {1} and {2} stand for the folders below PATH.", "NAME")
    tags: Mapping[str, str] = _shaping({}, "One more tag; takes {1} and {2}.", "KEY=VALUE", spelling="tag")
    group: str | None = _shaping(None, "A parent run on MLflow, a group on W&B. Takes {1} and {2}.", "NAME")
    files: Several = _shaping((), "Send these files of a run's folder too. auto: configs, plots, log.", "auto|GLOB")
    no_media: bool = _shaping(False, "Leave logged images, histograms, tables and text out.")
    include: Several = _option((), "Read these files as logs too.", "GLOB", shapes=True)
    exclude: Several = _option((), "Leave these paths out.", "GLOB")
    since: Seconds = _option(math.inf, "Only runs with a file dated within this time.", "30d")
    skip_empty: bool = _option(False, "Only runs with metrics or arrays.", shapes=True)
    stale_after: Seconds = _option(
        86400, "An unfinished run this silent counts as killed.  [default: 24h]", "24h|never", shapes=True
    )
    jobs: int | None = _option(None, "Runs handled at once.  [default: 8]", "N")
    shard: tuple[int, int] = _option((0, 1), "Only part K (from 0) of N.", "K/N")
    scheduler: str | None = _option(None, "Parse on this Dask cluster.", "URL")
    strict: bool = _option(False, "Warnings fail.")

    dry_run: bool = _option(False, "Report the plan, and write nothing.", only=_SYNC)
    force: bool = _option(False, "Compare every point, and send what is missing, deleted runs too.", only=_SYNC)
    watch: bool = _terminal(False, "Keep syncing until interrupted.", only=_SYNC)
    interval: Seconds = _terminal(30, "Between the passes of --watch.  [default: 30s]", "30s", _SYNC)
    own_root_only: bool = _terminal(False, None, only=_SYNC)
    """Leaves out the runs in folders below PATH, as a callback must."""
    explain: bool = _option(False, "Say what each file gave to which run, or why it was left.", only=_INSPECT)
    report: Path | None = _terminal(None, "Write the sharding report here.", "FILE", _INSPECT)

    as_json: bool = _terminal(False, "Print one JSON document.", spelling="json")
    quiet: bool = _terminal(False, "Print only failures, lost data (once) and a new database.")
    verbose: bool = _terminal(False, "Print the debug log, with tracebacks.")

    @field_validator("tags", mode="before")
    @classmethod
    def _tags(cls, given: Any) -> dict[str, str]:
        if not isinstance(given, Mapping):
            if malformed := [tag for tag in given if "=" not in tag]:
                raise ValueError(f"takes KEY=VALUE, not {malformed[0]!r}")
            given = dict(tag.split("=", 1) for tag in given)
        if wrong := [key for key in given if not key or str(key).startswith(OWN_PREFIX)]:
            raise ValueError(f"cannot take {wrong[0]!r}: a key is not empty, and `{OWN_PREFIX}*` is runbridge's own")
        return {str(key): str(value) for key, value in given.items()}

    @field_validator("files")
    @classmethod
    def _files(cls, globs: tuple[Any, ...]) -> tuple[Any, ...]:
        for glob in globs:
            if not isinstance(glob, str) or not glob or glob.startswith(("/", "~")) or ".." in glob.split("/"):
                raise ValueError(f"takes `auto`, or a glob within a run's folder such as 'plots/*.png', not {glob!r}")
        return globs

    @field_validator("shard", mode="before")
    @classmethod
    def _shard(cls, given: object) -> tuple[int, int]:
        match = re.fullmatch(r"(\d+)/(\d+)", str(given))
        if not match or int(match[1]) >= int(match[2]):
            raise ValueError(f"takes K/N with K from 0 to N-1, such as 0/4, not {given!r}")
        return int(match[1]), int(match[2])

    @field_validator("jobs")
    @classmethod
    def _jobs(cls, jobs: int) -> int:
        if jobs < 1:
            raise ValueError("takes a number from 1 up")
        return jobs

    @field_validator("interval")
    @classmethod
    def _interval(cls, seconds: float) -> float:
        if seconds > _LONGEST_INTERVAL:
            raise ValueError("takes a duration of up to a year; for one pass, leave out --watch")
        return seconds

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        extras: dict[str, Any] = {name: field.json_schema_extra for name, field in cls.model_fields.items()}
        return {name: extra["flag"] for name, extra in extras.items() if extra}

    @classmethod
    def spelled(cls, name: str) -> str:
        return f"--{cls.flags()[name].spelling or name.replace('_', '-')}"

    @classmethod
    def parse(cls, command: Command, paths: object, **given: Any) -> Options:
        """From the options as a person gives them. None stands for the default."""
        given = {name: value for name, value in given.items() if value is not None}
        try:
            options = cls.model_validate({"command": command, "paths": paths, **given})
        except ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error") or f"is wrong: {first['msg'].lower()}"
            raise UsageError(f"{cls.spelled(str(first['loc'][0]))} {cause}") from None
        if not options.paths:
            raise UsageError("name at least one PATH")
        return options

    @classmethod
    def from_python(cls, command: Command, paths: object, given: Mapping[str, Any], callback: bool = False) -> Options:
        for name in sorted(given):
            flag = cls.flags().get(name)
            if not flag or command not in flag.only or not (flag.callbacks if callback else flag.python):
                raise TypeError(f"unexpected option {name!r}")
        options = cls.parse(command, paths, **given)
        if command != "inspect" and not options.to and not callback:
            raise UsageError("name a tracker")
        return options

    @property
    def destination(self) -> Destination:
        return Destination(**{field.name: getattr(self, field.name) for field in fields(Destination)})

    @property
    def patient(self) -> bool:
        """Another sync will follow, so a half-written file is no alarm. It changes nothing that is sent."""
        return self.command == "sync" and (self.quiet or self.watch)

    def digest_of_shaping(self) -> str:
        return digest({name: getattr(self, name) for name, flag in self.flags().items() if flag.shapes})
