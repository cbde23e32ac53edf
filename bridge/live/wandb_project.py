"""Reads the runs of a W&B project. The SDK's calls are in `wandb_queries.py`, and run in the sink's helper process."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from bridge.errors import UsageError
from bridge.formats.recorded import Contents, Copied, Files, Listed, Loaded
from bridge.formats.recorded.wandb import sent
from bridge.formats.recorded.wandb.run import TRACKER, run_of
from bridge.formats.recorded.wandb.side_files import SUMMARY, read_side_files
from bridge.formats.recorded.wandb.start import Rows, Start
from bridge.live import wandb_queries
from bridge.live.base import (
    Choice,
    LaggingError,
    RunStore,
    Tracker,
    add_predecessors,
    first_id,
    is_replaced_or_unfinished,
)
from bridge.live.wandb_queries import Described, Reached
from bridge.model.own_tags import LEDGER_TAG
from bridge.sinks import Destination
from bridge.sinks.wandb import WandbSink
from bridge.sinks.wandb.sdk import RunPath
from bridge.support.digests import digest

T = TypeVar("T")

# A run that has `crashed` has only fallen silent, and may come back.
_EXIT_CODES = {"finished": 0, "failed": 1, "killed": -15}
# In the config's `_wandb`, W&B's fields go by their protobuf numbers.
_NAME, _GLOB, _AXIS, _AXIS_NUMBER = "1", "2", "4", "5"
_VERSIONS = {"5": "wandb", "6": "transformers"}


class WandbProject(Tracker):
    def __init__(self, path: str, choice: Choice) -> None:
        names = [name for at, name in enumerate(path.removeprefix("wandb://").split("/")) if (at, name) != (2, "runs")]
        if len(names) not in (2, 3) or not all(names):
            raise UsageError(f"{path}: give wandb://ENTITY/PROJECT, or wandb://ENTITY/PROJECT/RUN")
        self.entity, self.project, *self._only = names
        super().__init__(f"wandb://{self.entity}", choice)
        self._sink = WandbSink(Destination(entity=self.entity))  # type: ignore[abstract]

    def close(self) -> None:
        self._sink.close()

    def ask(self, query: Callable[..., T], *arguments: Any) -> T:
        return self._sink.in_the_helper(query, *arguments)

    def _config_of(self, run_id: str) -> dict[str, Any]:
        return self.patiently(partial(self.ask, wandb_queries.config_of, RunPath(self.entity, self.project, run_id)))

    def contents(self) -> Contents:
        found = self.patiently(partial(self.ask, wandb_queries.described, self.entity, self.project, *self._only))
        configs, folder = {run.id: run.config for run in found}, f"{self.address}/{self.project}"
        if self._only:
            add_predecessors(configs, self._config_of)
        contents = Contents(covers=[] if self._only else [folder])
        for run in (run for run in found if LEDGER_TAG not in run.config and not is_replaced_or_unfinished(run.config)):
            run_id, modified = first_id(run.id, configs), _seconds(run.heartbeat) or 0
            stamp = digest(repr(run._replace(heartbeat="")), self.choice.stamp)
            contents.runs.append(_Run(TRACKER, run_id, f"{folder}/{run_id}", stamp, modified, 0, folder, self, run))
        return contents


@dataclass(eq=False)
class _Run(Listed):
    project: WandbProject
    listed: Described
    is_live = True

    @property
    def copy_of(self) -> Copied | None:
        return Copied.named_in(self.listed.config)

    @property
    def _place(self) -> RunPath:
        return RunPath(self.project.entity, self.project.project, self.listed.id)

    def _ask(self, query: Callable[..., T], *arguments: Any) -> T:
        return self.project.patiently(partial(self.project.ask, query, self._place, *arguments))

    def load(self, most_rows: int | None = None) -> list[Loaded]:
        listed, store = self.listed, RunStore(self.project, self.path, (self.listed.id, self.listed.created))
        start = Start(self.path, {} if most_rows else self._files(store), self.id, has_history_file=True)
        start.fields = {name: value for name, value in listed.fields.items() if value} | {
            "project": self._place.project
        }
        internal = self._ask(wandb_queries.internal_config)
        start.config, start.axes, start.rows = listed.config, _axes(internal), self._rows(store)
        start.exit_code, start.was_preempted = _EXIT_CODES.get(listed.state), listed.state == "preempted"
        telemetry = internal.get("t") or {}
        start.software = {name: telemetry[number] for number, name in _VERSIONS.items() if number in telemetry}
        # A run that was uploaded later was created after its rows.
        created = _seconds(listed.created)
        start.started = created if created and created <= min(start.rows.times(), default=created) else None
        # Not for a run that goes on: its summary may change, and W&B gives its machine's load only as a sample.
        if start.exit_code is not None or listed.state == "crashed":
            for key, value in listed.summary.items():
                start.summarise(key, value)
            start.stats = Rows() if most_rows or self.copy_of else self._ask(wandb_queries.load_of_the_machine)
        read_side_files(start, most_rows)
        start.environment = {"git": {"commit": listed.commit}, "username": listed.user} | start.environment
        loaded = run_of([start], with_media=not most_rows)
        if self.copy_of:
            sent.as_it_was_sent(loaded, self.copy_of, listed.config)
        return [loaded]

    def _rows(self, store: RunStore) -> Rows:
        """Only those after the known ones, if the service still has the last of these."""
        known: tuple[Rows, Reached] | None = store.kept("", self.listed.id)
        if known and known[0].count == self.listed.rows:
            return known[0]
        if known and (more := self._ask(wandb_queries.history, known[1])):
            known[0].extend(more[0])
            known = known[0], more[1]

        def whole() -> tuple[Rows, Reached]:
            found = self.project.ask(wandb_queries.history, self._place, None)
            if not found or found[0].count < self.listed.rows:
                raise LaggingError(
                    f"W&B gives fewer than the {self.listed.rows:,} rows that it counts; try again later"
                )
            return found

        if not known or known[0].count < self.listed.rows or not more:
            known = self.project.patiently(whole)
        store.keep("", self.listed.id, known)
        return known[0]

    def _files(self, store: RunStore) -> Files:
        listed = (one for one in self._ask(wandb_queries.files) if one[0] != SUMMARY)
        files = {name: store.file(name, size, md5, partial(self._download, name)) for name, size, md5 in listed}
        return {name: file for name, file in files.items() if file}

    def _download(self, name: str, target: IO[bytes]) -> None:
        folder = Path(self.project.ask(wandb_queries.download, self._place, name))
        try:
            with (folder / name).open("rb") as source:
                shutil.copyfileobj(source, target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _seconds(moment: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat((moment or "")[:19]).replace(tzinfo=timezone.utc).timestamp()
    return None


def _axes(internal: dict[str, Any]) -> dict[str, str]:
    """What `define_metric` declared. An axis is given by its name, or by its place in the list, counted from 1."""
    records = [record for record in internal.get("m") or () if isinstance(record, dict)]
    names = {number: record.get(_NAME, "") for number, record in enumerate(records, 1)}
    return {
        str(record.get(_NAME) or record.get(_GLOB)): record.get(_AXIS) or names.get(record.get(_AXIS_NUMBER, 0), "")
        for record in records
    }
