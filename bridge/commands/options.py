"""Every option, declared once. The command line, the Python API, the callbacks and the cache key derive from this."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from bridge.commands.option_values import as_pairs, as_seconds, as_tuple
from bridge.errors import UsageError
from bridge.parsing.assignments import literal
from bridge.parsing.files import upwards
from bridge.scan.globs import path_matcher
from bridge.support.digests import digest

Command = Literal["sync", "verify", "inspect", "resend", "retract", "status"]
_LONGEST_INTERVAL = as_seconds("52w")
_SYNC, _INSPECT, _WRITING = ("sync",), ("inspect",), ("sync", "resend", "retract")
_TRACKER = (*_WRITING, "verify", "status")


@dataclass(frozen=True)
class Flag:
    """How an option is offered."""

    help: str | None
    """None hides it."""
    metavar: str | None = None
    only: tuple[str, ...] = (*_TRACKER, *_INSPECT)
    """The commands that take it. For `run`, `ui`, `diff` and `export`, `cli.py` has the lists."""
    spelling: str | None = None
    """On the command line, where that is not its name."""
    python: bool = True
    callbacks: bool = False
    shapes: bool = False
    """It changes what a folder's runs look like, so a cached result holds only while it stays."""
    by_path: bool = False
    """A `[[path]]` table may set it."""
    in_files: bool = True
    adds_up: bool = False
    """A flag adds to the file's list, and does not replace it."""


def _option(default: object, *flag: Any, **more: Any) -> Any:
    extra: Any = {"flag": Flag(*flag, **more)}
    return Field(default, json_schema_extra=extra)


# The kinds of option: where runs go, what they look like, which ones are taken, and what only the command has.
_where = partial(_option, None, only=_TRACKER, callbacks=True)
_shaping = partial(_option, callbacks=True, shapes=True, by_path=True)
_choosing = partial(_option, by_path=True)
_terminal = partial(_option, python=False)


class PathTable(NamedTuple):
    """The options for a part of the tree."""

    glob: str
    folder: str
    """The options file's. Below it, the glob sees only the path from there on."""
    values: Mapping[str, Any]
    """Valid ones, without those that a flag gives."""
    links: tuple[tuple[str, str], ...] = ()
    """Real paths, each with the way through a link by which the glob or a PATH names it."""
    run: str | None = None
    """`one`: all that the glob matches is one run. `each`: each match is a run of its own."""

    def _spellings(self, path: str) -> list[str]:
        linked = (written + path[len(real) :] for real, written in self.links if f"{path}/".startswith(f"{real}/"))
        return [one.removeprefix(f"{self.folder}/") for one in (path, *linked)]

    def covers(self, path: str) -> bool:
        return any(_matcher(self.glob)(above) for one in self._spellings(path) for above in upwards(one))

    def match_of(self, path: str) -> str | None:
        """The outermost of the path and the folders above it that the glob matches."""
        matching = (above for above in upwards(path) if any(map(_matcher(self.glob), self._spellings(above))))
        return min(matching, key=len, default=None)

    def within(self, option: str) -> list[str]:
        """The globs of `include` or `exclude`, confined to this part of the tree."""
        return [f"{self.glob.rstrip('/')}/{way}{own}" for own in self.values.get(option, ()) for way in ("", "*/")]

    def excludes(self, path: str) -> bool:
        return any(map(_matcher(*self.within("exclude")), self._spellings(path)))


@cache
def _matcher(*globs: str) -> Callable[[str], Any]:
    return path_matcher(globs)


Texts = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]
Seconds = Annotated[float, BeforeValidator(as_seconds)]
Several = Annotated[tuple[Any, ...], BeforeValidator(as_tuple)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    command: Command
    paths: Several

    tables: tuple[PathTable, ...] = ()
    warnings: tuple[str, ...] = ()
    """About the options file."""
    spelt_out: tuple[str, ...] = ()
    """The experiment and the project, where the call itself names them."""

    to: Several = _option(
        (), "Where the runs go. Give it twice for both trackers.", "mlflow|wandb", _TRACKER, callbacks=True
    )
    tracking_uri: str | None = _where(
        "MLflow's server or database. By default MLFLOW_TRACKING_URI, else the file mlflow.db in this directory.", "URI"
    )
    experiment: str | None = _where(
        "The MLflow experiment. By default the one that the training asked for, else MLFLOW_EXPERIMENT_NAME, "
        "else runbridge.",
        "NAME",
        by_path=True,
    )
    project: str | None = _where(
        "The W&B project. By default the one that the training asked for, else WANDB_PROJECT, else runbridge.",
        "NAME",
        by_path=True,
    )
    entity: str | None = _where("The W&B team or user. By default WANDB_ENTITY, else your login's.", "NAME")
    run_id: str | None = _option(
        None,
        "Use this run on the tracker, such as one that was logged live and has gaps.",
        "ID",
        ("sync", "verify"),
        in_files=False,
    )
    config: Path | None = _option(
        None,
        "Take options from this file. By default runbridge.toml in this directory.",
        "FILE",
        callbacks=True,
        in_files=False,
    )

    root: str | None = _option(None, "Count {1} and {2} from this folder. By default from PATH.", "FOLDER", shapes=True)
    name: str | None = _shaping(None, "Call the run this, and not after its folder.", "NAME")
    tags: Mapping[str, str] = _shaping({}, "Add a tag to each run.", "KEY=VALUE", spelling="tag")
    params: Mapping[str, Any] = _shaping({}, "Add a param to each run.", "KEY=VALUE", spelling="param")
    drop: Texts = _shaping((), "Leave out the metrics and params whose names match.", "GLOB", adds_up=True)
    rename: Mapping[str, str] = _shaping({}, "Send a metric or a param under another name.", "OLD=NEW")
    names: Literal["runbridge", "live"] = _shaping(
        "runbridge", "With `live`, name the params as the Trainer's or Lightning's own logger does.", "live|runbridge"
    )
    group: str | None = _shaping(None, "Put the runs under one parent run on MLflow, or into a group on W&B.", "NAME")
    files: Several = _shaping(
        (), "Also send these files of a run's folder. `auto` takes its settings, plots and log.", "auto|GLOB"
    )
    no_media: bool = _shaping(False, "Leave out logged images, histograms, tables and text.")
    include: Texts = _choosing(
        (), "Read these files as logs, whatever they are called.", "GLOB", shapes=True, adds_up=True
    )
    exclude: Texts = _choosing((), "Do not look at these files and folders.", "GLOB", adds_up=True)
    pattern: Texts = _choosing(
        (),
        "Read a console log's rows with this regular expression. Its named groups are `step` and the metrics.",
        "REGEX",
    )
    since: Seconds = _choosing(math.inf, "Take only the runs that have a file newer than this.", "30d")
    skip_empty: bool = _choosing(False, "Take only the runs that have metrics or a checkpoint's arrays.", shapes=True)
    stale_after: Seconds = _choosing(
        86400, "Call an unfinished run killed once its files are this old. By default 24h.", "24h|never", shapes=True
    )
    jobs: int | None = _option(None, "Work on so many folders at once. By default 8.", "N")
    shard: tuple[int, int] = _option((0, 1), "Split the runs into N parts, and take part K, counted from 0.", "K/N")
    scheduler: str | None = _option(None, "Parse the files on this Dask cluster.", "URL")
    strict: bool = _option(False, "Exit with status 1 on any warning.")

    dry_run: bool = _option(False, "Say what would be done, and change nothing.", only=_WRITING)
    yes: bool = _option(
        False,
        "Go ahead where many runs would change, or points that the files lack would go.",
        only=_WRITING,
        in_files=False,
    )
    keep_ids: bool = _option(
        False,
        "Never replace a run. Where only that can mend one, warn.",
        only=("sync", "verify", "status"),
        callbacks=True,
    )
    force: bool = _option(
        False, "Compare every point with the tracker, mend what is wrong, and send deleted runs again.", only=_SYNC
    )
    watch: bool = _terminal(False, "Sync again and again, until Ctrl-C.", only=_SYNC)
    interval: Seconds = _terminal(30, "Wait this long between two syncs. By default 30s.", "30s", _SYNC)
    own_root_only: bool = _terminal(False, None, only=_SYNC, in_files=False)
    """Leaves out the runs in folders below PATH, as a callback must."""
    without_login: bool = _terminal(False, None, only=_TRACKER, in_files=False)
    """Set where an options file that nobody named has another server than MLFLOW_TRACKING_URI. It gets no login."""
    overruled: Texts = _terminal((), None, only=_SYNC, in_files=False)
    """The file's options that a callback was given too, and hands on in another way. `tags.team` names one tag."""
    folder: Path | None = _terminal(None, "Keep the console and the record here.", "DIR", (), in_files=False)
    no_sync: bool = _terminal(False, "Only record, for a later sync.", only=(), in_files=False)
    timeout: Seconds = _terminal(
        60, "Wait this long for the tracker at the end. By default 60s.", "60s", (), in_files=False
    )
    port: int = _terminal(5000, "Listen on this port if it is free. By default 5000.", "N", (), in_files=False)
    out: Path | None = _terminal(None, "Write runs.* and points.* into this folder.", "DIR", (), in_files=False)
    format: Literal["parquet", "csv"] | None = _terminal(
        None, "By default parquet, where the extra `tables` is installed.", "parquet|csv", (), in_files=False
    )
    table: bool = _terminal(False, "Compare the runs, with one row for each.", only=_INSPECT)
    sort: str | None = _terminal(
        None, "Order that table by a metric's best value, a param, a tag, or name, steps or duration.", "KEY", _INSPECT
    )
    columns: Texts = _terminal((), "Show this tag or param in that table.", "KEY", _INSPECT, spelling="column")
    explain: bool = _option(False, "Say what each file gave to which run and why, or why it was left.", only=_INSPECT)
    report: Path | None = _terminal(None, "Write a page that shows how the model lay on its devices.", "FILE", _INSPECT)

    as_json: bool = _terminal(False, "Print the result as JSON, for scripts.", spelling="json")
    quiet: bool = _terminal(False, "Print only failures, and once what was lost. For cron.")
    verbose: bool = _terminal(False, "Print the debug log, with tracebacks.")

    @field_validator("tags", mode="before")
    @classmethod
    def _tags(cls, given: Any) -> dict[str, str]:
        return {key: str(value) for key, value in as_pairs(given).items()}

    @field_validator("params", mode="before")
    @classmethod
    def _params(cls, given: Any) -> dict[str, Any]:
        from bridge.parsing.flatten import flatten  # with NumPy, which `--help` does without

        pairs = as_pairs(given)
        return flatten(pairs if isinstance(given, Mapping) else {key: literal(text) for key, text in pairs.items()})

    @field_validator("rename", mode="before")
    @classmethod
    def _rename(cls, given: Any) -> dict[str, str]:
        pairs = as_pairs(given, "OLD=NEW")
        as_pairs({new: old for old, new in pairs.items() if isinstance(new, str)})
        return pairs

    @field_validator("pattern")
    @classmethod
    def _pattern(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                groups = re.compile(pattern).groupindex.keys()
            except re.error as error:
                raise ValueError(f"is no regular expression: {error}") from None
            if not groups - {"step"} or (pattern is patterns[0] and not groups & {"step", "epoch"}):
                raise ValueError(r"needs a step and a metric as named groups, as in 'it (?P<step>\d+) L=(?P<loss>\S+)'")
        return patterns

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

    @field_validator("port")
    @classmethod
    def _port(cls, port: int) -> int:
        if not 0 <= port < 2**16:
            raise ValueError("takes a number up to 65535")
        return port

    @field_validator("interval")
    @classmethod
    def _interval(cls, seconds: float) -> float:
        if seconds > _LONGEST_INTERVAL:
            raise ValueError("takes a duration of up to a year; for one pass, leave out --watch")
        return seconds

    @classmethod
    @cache
    def flags(cls) -> dict[str, Flag]:
        extras: dict[str, Any] = {name: field.json_schema_extra for name, field in cls.model_fields.items()}
        return {name: extra["flag"] for name, extra in extras.items() if extra}

    @classmethod
    def spelled(cls, name: str) -> str:
        return f"--{cls.flags()[name].spelling or name.replace('_', '-')}"

    @classmethod
    def parse(cls, command: Command, paths: object, **given: Any) -> Options:
        """From the options as a person gives them, without an options file. None stands for the default."""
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

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set & self.flags().keys()}

    def updated(self, values: Mapping[str, Any]) -> Options:
        """`values` are valid, and win. Tags, params and renames are merged by key."""
        flags, merged = self.flags(), dict(values)
        for name, value in values.items():
            if isinstance(value, Mapping):
                merged[name] = {**getattr(self, name), **value}
            elif flags[name].adds_up:
                merged[name] = (*getattr(self, name), *value)
        return self.model_copy(update=merged)

    def at(self, path: str) -> Options:
        """With the tables that cover this file or folder. A later one wins."""
        options = self.model_copy(update={"tables": ()}) if self.tables else self
        for table in (table for table in self.tables if table.covers(path)):
            options = options.updated(table.values)
        return options

    @property
    def patient(self) -> bool:
        """Another sync will follow, so a half-written file is no alarm. It changes nothing that is sent."""
        return self.command == "sync" and (self.quiet or self.watch)

    def digest_of_shaping(self) -> str:
        return digest({name: getattr(self, name) for name, flag in self.flags().items() if flag.shapes})
