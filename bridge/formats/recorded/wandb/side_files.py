"""The files beside a log. Before wandb 0.10 they are all there is; up to 0.20 they alone have the environment."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

from bridge.errors import CutShortError, FormatError
from bridge.formats.recorded.wandb.start import Rows, Start
from bridge.parsing import json_lines, jsons, limits, yamls
from bridge.parsing.cells import whole
from bridge.parsing.files import File
from bridge.parsing.text import decode
from bridge.support.words import cause_of

HISTORY, EVENTS, CONSOLE = "wandb-history.jsonl", "wandb-events.jsonl", "output.log"
CONFIG, SUMMARY, METADATA = "config.yaml", "wandb-summary.json", "wandb-metadata.json"


def read_side_files(start: Start, most_rows: int | None) -> None:
    """They add only what the log lacks."""
    files, has_log = start.files, start.has_history_file
    if not has_log and HISTORY in files:
        with _warning_of_damage(files[HISTORY], start):
            start.has_history_file = True
            _read_rows(files[HISTORY], start, start.rows, most_rows)
    if not has_log and EVENTS in files:
        with _warning_of_damage(files[EVENTS], start):
            _read_rows(files[EVENTS], start, start.stats, most_rows)
    if not start.config.keys() - {"_wandb"} and CONFIG in files:
        with _warning_of_damage(files[CONFIG], start):
            entries = yamls.load_mapping(files[CONFIG]).items()
            start.config = {str(key): entry.get("value") for key, entry in entries if isinstance(entry, dict)}
    if METADATA in files:
        with _warning_of_damage(files[METADATA], start):
            _take_metadata(jsons.load_object(files[METADATA]), start)
    # While a log grows, this file is ahead of it.
    if SUMMARY in files and (start.exit_code is not None or not has_log):
        with _warning_of_damage(files[SUMMARY], start):
            for key, value in jsons.load_object(files[SUMMARY]).items():
                if key not in start.summary:
                    start.summarise(key, value)
    if not start.console and (file := files.get(CONSOLE)):
        skipped = max(file.size - limits.LOG_TAIL_BYTES, 0)
        text = decode(file.part(skipped, file.size - skipped))
        start.console = text.partition("\n")[2] if skipped else text


@contextlib.contextmanager
def _warning_of_damage(file: File, start: Start) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        if file.size and not (file.fresh and isinstance(error, CutShortError)):
            start.warnings.append(f"{file.name}: {cause_of(error)}")


def _read_rows(file: File, start: Start, rows: Rows, most_rows: int | None) -> None:
    found = json_lines.rows(decode(file.read(limits.LOG_BYTES)))
    start.warnings += [f"{file.name}: {warning}" for warning in found.warnings]
    if found.ends_short and not file.fresh:
        start.warnings.append(f"{file.name}: left out its last line, which is cut short")
    prefix = "system." if rows is start.stats else ""
    for row in found.frame.take(slice(most_rows)).as_rows():
        rows.end_row((key.removeprefix(prefix), value) for key, value in row.items())


def _take_metadata(metadata: dict[str, Any], start: Start) -> None:
    start.environment = metadata | start.environment
    for field, key in (("project", "project"), ("job_type", "jobType"), ("name", "name"), ("notes", "notes")):
        if isinstance(metadata.get(key), str) and metadata[key]:
            start.fields.setdefault(field, metadata[key])
    if start.exit_code is None:
        start.exit_code = whole(metadata.get("exitcode"))
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(str(metadata.get("startedAt"))[:19])
        start.started = start.started or moment.replace(tzinfo=timezone.utc).timestamp()
