"""Reads W&B's runs, and changes their config. This runs in the helper process."""

from __future__ import annotations

import base64
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bridge.errors import TerminalError, TransientError
from bridge.model import Series, Status
from bridge.model.own_tags import LOCATION_TAG, OWN_PREFIX
from bridge.sinks.base import Lack, RemoteRun
from bridge.sinks.wandb import attachments, library
from bridge.sinks.wandb.rows import from_rows
from bridge.sinks.wandb.sdk import RunPath, ask, borrowed_api, existing, fetch

LOCATION_KEY = "runbridge_location"
"""A copy of LOCATION_TAG to search by: in a filter, a dot means nesting."""
STEP_KEYS = "runbridge.step_keys"
# The service calls a run that stays open without a heartbeat `crashed`.
STATUSES: dict[str, Status] = {"finished": "finished", "failed": "killed", "running": "running", "crashed": "running"}

_PAGE_FILES = 500
_PROJECTS_ELSEWHERE, _RUNS_ELSEWHERE = 20, 50
_PROJECTS_WITH_OWN_RUNS = 100

_SET_CONFIG = """
mutation UpsertBucket($id: String!, $config: JSONString!) {
    upsertBucket(input: {id: $id, config: $config}) { bucket { id } }
}
"""
_DELETE_PROJECT = "mutation DeleteProject($id: String!) { deleteModel(input: {id: $id}) { success } }"


def log_in(entity: str | None) -> str:
    with borrowed_api() as api:
        entity = entity or api.settings.get("entity") or ask(lambda: api.default_entity)
    if not entity:
        raise TerminalError("this login has no default entity; name one with --entity")
    return entity


def each_of(pages: Any) -> Iterator[Any]:
    """By index, since a paginator's `next` skips an item when it is called again after a failure."""
    for index in itertools.count():
        try:
            yield ask(pages.__getitem__, index)
        except IndexError:
            return


def find_runs(entity: str, project: str, location: str | None, params: Sequence[str]) -> list[RemoteRun]:
    filters = {f"config.{LOCATION_KEY}": location} if location else None
    with borrowed_api() as api:
        try:
            runs = ask(api.runs, f"{entity}/{project}", filters, per_page=200, lazy=False)
            return [_listed(run, project, params) for run in each_of(runs)]
        except ValueError as error:
            if "Could not find project" in str(error):
                return []
            raise


def _listed(run: Any, project: str, params: Sequence[str]) -> RemoteRun:
    tags = {key: value for key, value in run.config.items() if key.startswith(OWN_PREFIX)}
    return RemoteRun(
        run.id,
        project,
        run.url,
        name=run.name,
        tags=tags,
        params={key: run.config[key] for key in params if key in run.config},
    )


def find_elsewhere(entity: str, project: str, params: Sequence[str]) -> list[RemoteRun]:
    found = []
    with borrowed_api() as api:
        projects = itertools.islice(each_of(ask(api.projects, entity)), _PROJECTS_ELSEWHERE)
        for other in (one.name for one in projects if one.name != project):
            runs = ask(api.runs, f"{entity}/{other}", order="-created_at", per_page=_RUNS_ELSEWHERE, lazy=False)
            found += [_listed(run, other, params) for run in itertools.islice(each_of(runs), _RUNS_ELSEWHERE)]
    return found


def find_sent_elsewhere(entity: str, project: str) -> list[RemoteRun]:
    found, filters = [], {f"config.{LOCATION_KEY}": {"$ne": None}}
    with borrowed_api() as api:
        projects = itertools.islice(each_of(ask(api.projects, entity)), _PROJECTS_WITH_OWN_RUNS)
        for other in (one.name for one in projects if one.name != project):
            runs = ask(api.runs, f"{entity}/{other}", filters, per_page=200, lazy=False)
            found += [_listed(run, other, ()) for run in each_of(runs)]
    return found


def status_of(run: Any) -> Status | None:
    """W&B has one state for a run that failed and one that was killed."""
    status = STATUSES.get(run.state)
    return "failed" if status == "killed" and run.config.get(f"{OWN_PREFIX}status") == "failed" else status


def get_run(path: RunPath) -> RemoteRun | None:
    with borrowed_api() as api:
        if (run := fetch(api, path)) is None:
            return None
        summary = {key: value for key, value in (run.summary_metrics or {}).items() if key != "_wandb"}
        return RemoteRun(
            run.id,
            path.project,
            run.url,
            name=run.name,
            status=status_of(run),
            tags=run.config,
            params=run.config,
            metric_keys=frozenset(key for key, value in summary.items() if not attachments.is_media(value)),
            summary=summary,
            description=run.notes or None,
            group=run.group or None,
        )


def read_points(path: RunPath, step_keys: dict[str, str]) -> dict[str, Series]:
    with borrowed_api() as api:
        return points_of(existing(api, path), step_keys)


def points_of(run: Any, step_keys: dict[str, str]) -> dict[str, Series]:
    return from_rows(all_rows(run), step_keys, run.config.get(STEP_KEYS) or ["_step"])


def all_rows(run: Any) -> Iterator[dict[str, Any]]:
    """A history may come back short (wandb/wandb#12067). Taking it for whole would send the rest twice."""
    counted, read = run.historyLineCount or 0, 0
    scan = ask(run.scan_history, page_size=5000, use_cache=False) if counted else iter(())
    while (row := ask(next, scan, None)) is not None:
        read += 1
        yield row
    if read < counted:
        raise TransientError(f"W&B counts {counted:,} rows in the run {run.id}, but gives {read:,}; try again later")


def read_file(path: RunPath, name: str) -> bytes | None:
    with borrowed_api() as api, tempfile.TemporaryDirectory(dir=".") as folder:
        for file in each_of(existing(api, path).files([name])):
            if file.size:
                ask(file.download, folder, replace=True).close()
                return Path(folder, name).read_bytes()
    return None


def checksums(run: Any, names: list[str]) -> dict[str, str]:
    """The md5 in hex digits of each of these files that the run has."""
    sums = {}
    for start in range(0, len(names), _PAGE_FILES):
        for file in each_of(run.files(names[start : start + _PAGE_FILES], per_page=_PAGE_FILES)):
            if file.size and file.md5:  # a name that was asked for is listed even where there is no such file
                sums[file.name] = md5_of_file(file)
    return sums


def md5_of_file(file: Any) -> str:
    return str(file.md5) if re.fullmatch("[0-9a-f]{32}", file.md5 or "") else base64.b64decode(file.md5 or "").hex()


def files_of(run: Any) -> list[Any]:
    return [file for file in each_of(run.files(per_page=_PAGE_FILES)) if file.size]


def file_names(path: RunPath) -> list[str]:
    with borrowed_api() as api:
        return [file.name for file in files_of(existing(api, path))]


def lacking_attachments(path: RunPath, wanted: list[attachments.Wanted]) -> dict[str, Lack]:
    with borrowed_api() as api:
        run = existing(api, path)
        rows = all_rows(run) if any(one.has_row for one in wanted) else ()
        return attachments.lacks(wanted, rows, checksums(run, [one.path for one in wanted if one.path]))


def searchable(tags: dict[str, Any]) -> dict[str, Any]:
    return tags | ({LOCATION_KEY: tags[LOCATION_TAG]} if LOCATION_TAG in tags else {})


def set_config(path: RunPath, values: dict[str, Any]) -> None:
    def request() -> None:
        # W&B takes a config only whole. So after any wait, it is read again.
        api.flush()
        run = api.run("/".join(path))
        for key, value in searchable(values).items():
            if value is None:
                run.config.pop(key, None)
            else:
                run.config[key] = value
        if library.is_tested():
            run._exec(_SET_CONFIG, id=run.storage_id, config=run.json_config)
        else:
            run.update()  # which also puts back the summary, tags, name and notes as they were just read

    with borrowed_api() as api:
        ask(request)


def delete(path: RunPath) -> None:
    with borrowed_api() as api:
        ask(existing(api, path).delete)


def delete_project(entity: str, project: str) -> None:
    """The SDK has no call for that. This is the request by which it deletes a registry, which is a project too."""
    with borrowed_api() as api:
        found = (one for one in each_of(ask(api.projects, entity)) if one.name == project)
        if known := next(found, None):
            ask(known._service_api.execute_graphql, _DELETE_PROJECT, {"id": known.id})
