"""Creates a W&B run, sends to it, and confirms what arrived. This runs in the helper process."""

from __future__ import annotations

import glob
import itertools
import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from bridge.errors import LimitLearntError, RateLimitedError, TransientError
from bridge.model import Status
from bridge.model.attachment import Content
from bridge.model.own_tags import OWN_PREFIX
from bridge.model.points import count
from bridge.model.run import MACHINE_PREFIX, SYSTEM_PREFIX
from bridge.model.settings import canonical
from bridge.parsing.cells import whole
from bridge.sinks.base import NewRun, RemoteRun, Update
from bridge.sinks.pace import retry_seconds
from bridge.sinks.wandb import attachments, sdk
from bridge.sinks.wandb.queries import STATUSES, STEP_KEYS, checksums, searchable
from bridge.sinks.wandb.rows import to_rows
from bridge.sinks.wandb.sdk import RunPath, ask, borrowed_api, existing, translated
from bridge.support.digests import md5_of, md5_of_stream
from bridge.support.words import listed, non_finite_text

_INIT_SECONDS, _FINISH_SECONDS = 45, 30
_RETRY_PAUSE_SECONDS = 4
_POINTS_PER_ATTACHMENT, _BYTES_PER_POINT = 200, 100
_LABEL_CHARS = 64
_LAG_SECONDS = (0.2, 0.5, 1, 2, 4)


class _OpenRun(NamedTuple):
    run: Any
    finishes: bool
    is_patient: bool
    """Its GraphQL requests are retried for long enough to outlast a rate limit."""
    most_work: int
    """The largest `workload` that its time limit allows."""


class _Earlier(NamedTuple):
    """What a run held before an update. The defaults are a new run's."""

    rows: int = 0
    next_row: int | None = None
    step_keys: Sequence[str] = ()
    last_step: int = 0


class Extras(NamedTuple):
    """What goes with an Update in W&B's own terms."""

    rows: Sequence[dict[str, Any]] = ()
    files: Mapping[str, Path] = {}
    summary: Mapping[str, Any] = {}
    config: Mapping[str, Any] = {}


_open_runs: dict[RunPath, _OpenRun] = {}


def _init(path: RunPath, points: int, finishes: bool, is_limited: bool, **options: Any) -> _OpenRun:
    """An open run's requests are the SDK's own. It is told to retry each for longer than a rate limit's minute."""
    is_limited, patience = is_limited or sdk.pace.was_limited, 2.5 * retry_seconds()
    retries = {"retry_max": 3 + int(patience / _RETRY_PAUSE_SECONDS), "retry_wait_max_seconds": _RETRY_PAUSE_SECONDS}
    # GraphQL gets that only once a limit has shown, since the SDK retries a deleted run's id as well.
    kinds = ["file_stream", "graphql"] if is_limited else ["file_stream"]
    settings = sdk.settings(
        **{f"x_{kind}_{name}": value for kind in kinds for name, value in retries.items()},
        init_timeout=_INIT_SECONDS + (patience if is_limited else 0),
        finish_timeout=_FINISH_SECONDS + patience + points / 1000,
        x_update_finish_state=finishes,
    )
    try:
        with translated(path.id):
            run = sdk.wandb().init(**path._asdict(), reinit="create_new", settings=settings, **options)
    except RateLimitedError as error:
        raise (TransientError if is_limited else LimitLearntError)(f"the rate limit is reached ({error})") from None
    return _OpenRun(run, finishes, is_limited, points + _FINISH_SECONDS * 1000)


def workload(update: Update) -> int:
    """In points, for the time that the upload may take."""
    attached = (_POINTS_PER_ATTACHMENT + one.size // _BYTES_PER_POINT for one in update.attachments)
    return count(update.series) + sum(attached)


def create(path: RunPath, new: NewRun, is_limited: bool) -> RemoteRun:
    """`is_limited`: an earlier helper has met a rate limit."""
    options = {"resume": "never", "name": new.name, "group": new.group, "config": searchable(new.tags)}
    opened = _init(path, new.points, new.status != "running", is_limited, job_type=new.job_type, **options)
    _open_runs[path] = opened
    return RemoteRun(path.id, path.project, opened.run.url, name=new.name, status="running", tags=dict(new.tags))


def append(path: RunPath, update: Update, is_limited: bool) -> None:
    send(path, update, Extras(config=_times(update)), is_limited)


@translated()
def send(path: RunPath, update: Update, extras: Extras, is_limited: bool) -> None:
    axes = _axes(update.step_keys)
    work = (
        workload(update)
        + len(extras.rows)
        + sum(one.stat().st_size for one in extras.files.values()) // _BYTES_PER_POINT
    )
    opened, earlier = _open_for(path, update, work, axes[0], is_limited)
    run = opened.run
    config = {**update.tags, **update.params, **extras.config}
    config[STEP_KEYS] = sorted({*earlier.step_keys, *update.step_keys.values()})
    run.config.update(config, allow_val_change=True)
    if update.description:
        run.notes = update.description
    if update.labels:
        labels = (label[:_LABEL_CHARS] for label in update.labels if label)
        run.tags = tuple(dict.fromkeys([*(run.tags or ()), *labels]))
    if update.step_keys or update.attachments:
        _define_charts(run, update.step_keys, axes)

    shown = [one for one in update.attachments if one.kind != "file" and one.id not in update.repairs]
    rows = itertools.chain(to_rows(update.series), attachments.rows_of(shown, axes[0]), extras.rows)
    logged = _log_rows(run, rows, earlier.next_row)
    summary = {key: value if math.isfinite(value) else non_finite_text(value) for key, value in update.summary.items()}
    summary |= extras.summary
    if shown:  # the row of an early image must not become the run's last step
        reached = (int(series.steps[-1]) for series in update.series if series.step_key == axes[0])
        summary[axes[0]] = max(earlier.last_step, *reached, *(one.step for one in shown), 0)
    run.summary.update(summary)
    _finish_with_files(run, {**update.files, **attachments.files_of(update.attachments), **extras.files}, update.status)

    # `finish` returns even where nothing arrived.
    for pause in (*_LAG_SECONDS, None):
        with borrowed_api() as api:
            lacking = _lacking(existing(api, path), earlier.rows + logged, config, summary, update, extras.files)
        if not lacking:
            return
        time.sleep(pause or 0)
    too_hasty = sdk.pace.was_limited and not opened.is_patient
    raise (LimitLearntError if too_hasty else TransientError)(f"the upload was refused or lost: {lacking}")


def _open_for(path: RunPath, update: Update, work: int, axis: str, is_limited: bool) -> tuple[_OpenRun, _Earlier]:
    """The run that `create` left open, where that suits the update. Otherwise the run is resumed."""
    finishes = update.status != "running"
    if opened := _open_runs.pop(path, None):
        # A run that was opened for few points would not wait long enough for its attachments.
        if opened.finishes == finishes and work <= opened.most_work:
            return opened, _Earlier()
        opened.run.finish()
    with borrowed_api() as api:
        run = existing(api, path)
        earlier = _Earlier(
            rows=run.historyLineCount or 0,
            next_row=ask(lambda: run.lastHistoryStep) + 1,
            step_keys=run.config.get(STEP_KEYS) or [],
            last_step=whole((run.summary_metrics or {}).get(axis)) or 0,
        )
    opened = _init(path, work, finishes, is_limited, resume="allow", name=update.name, group=update.group)
    return opened, earlier


def _log_rows(run: Any, rows: Iterable[dict[str, Any]], next_row: int | None) -> int:
    """On a resume, numbered rows cannot land twice even where the service's count lags. Numbering is slower."""
    logged = 0
    for row in rows:
        if next_row is None:
            run.log(row)
        else:
            run.log(row, step=next_row + logged, commit=True)
        logged += 1
    return logged


def _finish_with_files(run: Any, files: dict[str, Content], status: Status) -> None:
    """The files must stay on disk until the run has finished."""
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch).resolve()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                (folder / name).symlink_to(content)
            else:
                (folder / name).write_bytes(content)
            run.save(str(folder / glob.escape(name)), base_path=str(folder), policy="now")
        run.finish(exit_code=int(status in ("killed", "failed")))


def _times(update: Update) -> dict[str, str]:
    """W&B dates a run by its upload, so the training's own times go into the config."""
    moments = {"started": update.started} | ({} if update.status == "running" else {"ended": update.ended})
    return {
        OWN_PREFIX + name: datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec="seconds")
        for name, moment in moments.items()
    }


def _axes(step_keys: dict[str, str]) -> list[str]:
    """The names of the steps, the training's own first."""
    axes = [axis for axis, _ in Counter(step_keys.values()).most_common()]
    own = next((axis for axis in axes if not axis.startswith((MACHINE_PREFIX, SYSTEM_PREFIX))), "global_step")
    return list(dict.fromkeys([own, *axes]))


def _define_charts(run: Any, step_keys: dict[str, str], axes: list[str]) -> None:
    """A resume erases the definitions, so they are made each time."""
    for axis in axes:
        run.define_metric(axis)
    for key, axis in step_keys.items():
        if axis != axes[0] and "*" not in key:
            run.define_metric(key, step_metric=axis)
    run.define_metric("*", step_metric=axes[0])


def _lacking(
    run: Any, rows: int, config: dict[str, Any], summary: dict[str, Any], update: Update, copies: Mapping[str, Path]
) -> str | None:
    if (run.historyLineCount or 0) < rows:
        return f"the run has {run.historyLineCount or 0:,} of {rows:,} rows"
    if STATUSES.get(run.state) != ("killed" if update.status == "failed" else update.status):
        return f"the run's state is {run.state}"
    for part, sent, stored in (("config", config, run.config), ("summary", summary, run.summary_metrics or {})):
        wrong = [key for key in sorted(sent) if key not in stored or canonical(sent[key]) != canonical(stored[key])]
        if wrong:
            return f"the {part} lacks {listed(wrong)}"
    if update.group and run.group != update.group:
        return "the group is missing"
    wanted = {name: md5_of(content) for name, content in update.files.items()}
    wanted |= {path: one.md5 for one in update.attachments if (path := attachments.path_of(one))}
    for name, copy in copies.items():
        with copy.open("rb") as stream:
            wanted[name] = md5_of_stream(stream)
    sums = checksums(run, list(wanted))
    return next((f"the file {name} is missing" for name, md5 in wanted.items() if sums.get(name) != md5), None)
