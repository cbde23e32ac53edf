"""Makes one run out of its starts: the first folder, and one for each resume."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bridge.formats import trainer
from bridge.formats.recorded.base import Loaded
from bridge.formats.recorded.wandb import side_files
from bridge.formats.recorded.wandb.environment import add_environment, launch_settings, system_metrics
from bridge.formats.recorded.wandb.history import History
from bridge.formats.recorded.wandb.logged_media import LoggedMedia, saved_files
from bridge.formats.recorded.wandb.start import OWN_KEYS, Logged, Start, is_media
from bridge.model import Exit, Group, Run, Series
from bridge.model.findings import Ancestor
from bridge.model.points import abandoned_notes
from bridge.model.recording import JOB_TYPE_TAG, LABELS_TAG, Recording, recorded_key
from bridge.model.series import is_a_time
from bridge.parsing import cells, columns
from bridge.parsing.flatten import flatten
from bridge.support.words import counted, listed

TRACKER = "wandb"
_CTRL_C = 255
_BY_A_SIGNAL = (-2, -9, -15, 130, 137, 143)
_TRACEBACK = "Traceback (most recent call last)"
_SUMMARY_TEXT_CHARS = 1000


def run_of(starts: Sequence[Start], with_media: bool) -> Loaded:
    """The earliest start comes first."""
    last, history = starts[-1], History(starts)
    fields = _merged(start.fields for start in starts)
    project = fields.get("project", "")
    run = Run(name=fields.get("name") or last.id, path=starts[0].path, formats=[TRACKER])
    run.recording = Recording(
        TRACKER,
        last.id,
        recorded_key(TRACKER, last.id, project),
        project,
        earlier_key=recorded_key(TRACKER, last.id),
        is_named="name" in fields,
        notes=fields.get("notes"),
        labels=fields.get("tags", []),
        row_counter=history.step_key(None),
    )
    config = _merged(start.config for start in starts)
    config = {key: value for key, value in config.items() if key != "_wandb" and not trainer.is_masked(value)}
    run.params = dict(sorted(flatten(config).items()))
    run.metrics, run.abandoned = history.curves()
    results = _results(starts, history)
    _add_results(run, results, history, has_ended=last.exit_code is not None)
    if history.main_axis == trainer.STEP_KEY:
        run.recording.other_keys = {key: trainer.logged_key(key) for key in run.metrics}
    run.metrics |= system_metrics(starts)
    _add_fields(run, fields)
    if (fork := fields.get("fork")) and fork[0] != last.id:  # else it was rewound
        run.ancestor = Ancestor(f"{project}/{fork[0]}", cells.whole(fork[1]), recorded_key(TRACKER, fork[0], project))
    environment = _merged(start.environment for start in starts)
    add_environment(run, environment, _merged(start.software for start in starts))
    _add_end(run, starts)
    media = _media(starts, results, history) if with_media else LoggedMedia()
    _report_left_out(run, starts, media)
    files = _merged(start.files for start in starts)
    return Loaded(
        run,
        media.attachments,
        saved=saved_files(files) | media.as_files,
        optional=files,
        console="" if side_files.CONSOLE in files else last.console,
        left_behind={
            f"{number}.{key}": value
            for number, start in enumerate(starts)
            for key, value in launch_settings(start.environment).items()
        },
    )


def _merged(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for part in parts for key, value in part.items()}


def _results(starts: Sequence[Start], history: History) -> dict[str, tuple[int, Logged]]:
    """The leaves of the summary, each with the number of the start that set it."""
    found: dict[str, tuple[int, Logged]] = {}
    for number, start in enumerate(starts):
        for name, value, row in (one for one in start.summary.values() if one.key not in OWN_KEYS):
            for key, leaf in cells.leaves(name, value, is_leaf=is_media):
                if key not in found or repr(found[key][1].value) != repr(leaf):
                    found[key] = number, Logged(key, leaf, row)
    in_rows = {key for start in starts for key in start.rows.not_numbers} | history.axes
    in_rows |= {one.key for start in starts for one in start.rows.media}
    return {key: result for key, result in found.items() if key not in in_rows}


def _add_results(run: Run, results: dict[str, tuple[int, Logged]], history: History, has_ended: bool) -> None:
    """What only the summary has is a result. What it says of a curve, such as its highest value, is a tag."""
    curves, step_key = dict(run.metrics), history.step_key(history.main_axis)
    for key, (start, (_, value, row)) in sorted(results.items()):
        number, curve = cells.number(value), curves.get(key) or curves.get(key.rpartition(".")[0])
        if number is not None and curve is None:
            step, time = history.step_and_time(start, row)
            run.metrics[key] = Series.of(key, [step], [number], [time], step_key=step_key, summary=True)
        elif number is not None and curve:
            if has_ended and math.isfinite(number) and (key not in curves or number not in curve.values):
                run.tags[f"summary.{key}"] = number
        elif value is not None and not is_media(value):
            if len(text := str(value)) <= _SUMMARY_TEXT_CHARS:
                run.tags[f"summary.{key}"] = text
            else:
                run.notes.append(f"left out {key} of the summary: it is a long text or list")


def _add_fields(run: Run, fields: dict[str, Any]) -> None:
    tags = {
        LABELS_TAG: ",".join(fields.get("tags", ())),
        JOB_TYPE_TAG: fields.get("job_type"),
        "recorded.group": fields.get("group"),
        "recorded.sweep": fields.get("sweep"),
    }
    run.tags |= {key: value for key, value in tags.items() if value}
    if group := fields.get("group") or fields.get("sweep"):
        run.group = Group(group, recorded_as="label")


def _exit_of(start: Start) -> Exit | None:
    if start.was_preempted and start.exit_code != 0:
        return Exit(reason="preempted")
    if not start.exit_code:
        return None
    if _TRACEBACK in start.console:
        return Exit.of_traceback(start.console.rpartition(_TRACEBACK)[2])
    was_stopped = start.exit_code in (_CTRL_C, *_BY_A_SIGNAL)
    return Exit(reason="interrupted" if was_stopped else "exception", message=f"exit code {start.exit_code}")


def _add_end(run: Run, starts: Sequence[Start]) -> None:
    last = starts[-1]
    if exit := _exit_of(last):
        run.status, run.tags = exit.status, run.tags | exit.tags()
    else:
        run.status = "running" if last.exit_code is None and last.has_history_file else "finished"
    if moments := [moment for start in starts for moment in start.moments]:
        run.started, run.ended, run.times_estimated = min(moments), max(moments), False
        run.dating.attempts = [(min(start.moments), max(start.moments)) for start in starts if start.moments]
    if len(starts) > 1:
        run.tags["restarts"] = len(starts) - 1


def _media(starts: Sequence[Start], results: dict[str, tuple[int, Logged]], history: History) -> LoggedMedia:
    logged = [(number, one) for number, start in enumerate(starts) for one in start.rows.media]
    media = LoggedMedia()
    for number, (key, value, row) in logged + [result for result in results.values() if is_media(result[1].value)]:
        step, time = history.step_and_time(number, row)
        media.add(key, value, starts[number].files, step, time if is_a_time(time) else 0.0)
    return media


def _report_left_out(run: Run, starts: Sequence[Start], media: LoggedMedia) -> None:
    run.warnings += [warning for start in starts for warning in start.warnings]
    if lacking := [start for start in starts if not start.has_history_file]:
        run.notes.append("a folder of this run lacks its history, which W&B keeps only in run-<id>.wandb")
        if any(start.console for start in lacking):
            run.notes.append(f"if that file is lost, give {side_files.CONSOLE} as PATH to get the rows that it printed")
    run.notes += abandoned_notes(run.abandoned)
    run.notes += columns.not_numbers_warnings({key for start in starts for key in start.rows.not_numbers})
    if media.absent:
        run.notes.append(f"left out what was logged under {listed(sorted(media.absent))}: the folder has no file of it")
    if names := sorted({name for start in starts for name in start.artifacts}):
        what = f"{counted(len(names), 'artifact')} ({listed(names, 3)})"
        run.notes.append(f"left out {what}: W&B keeps an artifact's files outside the run's folder")
