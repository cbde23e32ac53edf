"""The SDK's calls that read a W&B project as a source. They run in the helper process."""

from __future__ import annotations

import os
import tempfile
from typing import Any, NamedTuple

from bridge.errors import TerminalError
from bridge.formats.recorded.wandb.start import STEP, TIME, Rows
from bridge.sinks.wandb import queries
from bridge.sinks.wandb.sdk import RunPath, ask, borrowed_api, fetch

_PAGE_RUNS, _PAGE_ROWS = 500, 5000
_MOST_SAMPLES_OF_THE_LOAD = 100_000


class Described(NamedTuple):
    """A run as a listing has it."""

    id: str
    state: str
    created: str
    heartbeat: str | None
    rows: int
    config: dict[str, Any]
    summary: dict[str, Any]
    fields: dict[str, Any]
    commit: str | None
    user: str | None


class Reached(NamedTuple):
    """A history's last row."""

    step: Any = 0
    time: Any = None


def described(entity: str, project: str, run_id: str | None = None) -> list[Described]:
    with borrowed_api() as api:
        if run_id:
            return [_described(_run(api, RunPath(entity, project, run_id)))]
        try:
            runs = ask(api.runs, f"{entity}/{project}", per_page=_PAGE_RUNS, include_sweeps=False, lazy=False)
            return list({run.id: _described(run) for run in queries.each_of(runs)}.values())
        except ValueError as error:
            if "Could not find project" in str(error):
                raise TerminalError("there is no such project, or this login cannot see it") from None
            raise


def _run(api: Any, path: RunPath) -> Any:
    if (run := fetch(api, path)) is None:
        raise TerminalError("there is no such run, or this login cannot see it")
    return run


def _described(run: Any) -> Described:
    names = {
        "name": "name",
        "notes": "notes",
        "tags": "tags",
        "group": "group",
        "job_type": "jobType",
        "sweep": "sweepName",
    }
    return Described(
        run.id,
        run.state,
        run.createdAt,
        run.heartbeatAt,
        run.historyLineCount or 0,
        dict(run.config),
        dict(run.summary_metrics or {}),
        {name: getattr(run, theirs) for name, theirs in names.items()},
        run.commit,
        getattr(run.user, "username", None),
    )


def config_of(path: RunPath) -> dict[str, Any]:
    """Empty for a run that was deleted."""
    with borrowed_api() as api:
        return dict(run.config) if (run := fetch(api, path)) else {}


def internal_config(path: RunPath) -> dict[str, Any]:
    """The config's `_wandb`. The SDK drops it from the runs of a listing."""
    with borrowed_api() as api:
        return dict(_run(api, path).rawconfig.get("_wandb") or {})


def history(path: RunPath, after: Reached | None) -> tuple[Rows, Reached] | None:
    """None where the run no longer has the row `after`, as when it was rewound.

    `history()` would sample, and a scan by keys drops each row that lacks one of them.
    """
    rows, last = Rows(), after or Reached()
    with borrowed_api() as api:
        scan = ask(_run(api, path).scan_history, page_size=_PAGE_ROWS, min_step=int(last.step or 0), use_cache=False)
        if after and _reached(ask(next, scan, {})) != after:
            return None
        while (row := ask(next, scan, None)) is not None:
            rows.end_row(row.items())
            last = _reached(row)
    return rows, last


def _reached(row: dict[str, Any]) -> Reached:
    return Reached(row.get(STEP), row.get(TIME))


def load_of_the_machine(path: RunPath) -> Rows:
    rows = Rows()
    with borrowed_api() as api:
        for row in ask(_run(api, path).history, _MOST_SAMPLES_OF_THE_LOAD, stream="system", pandas=False):
            rows.end_row((key.removeprefix("system."), value) for key, value in row.items())
    return rows


def files(path: RunPath) -> list[tuple[str, int, str]]:
    """Each one's name, size and md5."""
    with borrowed_api() as api:
        return [(file.name, file.size, str(file.md5)) for file in queries.files_of(_run(api, path))]


def download(path: RunPath, name: str) -> str:
    """Into a new folder, which the caller removes."""
    folder = os.path.abspath(tempfile.mkdtemp(dir="."))
    with borrowed_api() as api:
        for file in queries.each_of(_run(api, path).files([name])):
            ask(file.download, folder, replace=True).close()
    return folder
