"""Logs that are a table, as CSV, TSV, JSON Lines or a JSON list: which files are, and which are data sets."""

from __future__ import annotations

import re

from bridge.adapters.base import Adapter, Claim
from bridge.adapters.dialects import STEP_COLUMNS, column_name, dialect_of, is_lightning_folder
from bridge.adapters.folders import in_trainer_folder
from bridge.adapters.log_rows import facts_from_rows
from bridge.errors import CutShortError, FormatError
from bridge.model import Facts
from bridge.parsing import jsons, limits, tables
from bridge.parsing.columns import number
from bridge.parsing.files import File
from bridge.parsing.text import decode

_ALWAYS_LOGS = ("trainer_log.jsonl", "log_history.json")
_A_FOLDERS_LOG = re.compile(r"(metrics|results?|progress|history|logs?|logging)\.\w+")
_LOSS = re.compile(r"(?<![a-z])loss(?![a-z])|(?<=[a-z])Loss|(?<![A-Za-z])(Loss|LOSS)")
_DATA_SET_FIELDS = frozenset(
    {"text", "prompt", "completion", "response", "question", "answer", "instruction", "messages", "conversations"}
    | {"input_ids", "sentence", "label", "chosen", "rejected", "input", "output", "id", "image"}
)
_JSON_KEY = re.compile(r'"((?:[^"\\\n]|\\.){1,200})"\s*:\s*(-?\d|NaN|-?Infinity|null|"-?\d[\d./e+-]*")?')
_PAGE = 4096


class Logs(Adapter):
    patterns = ("*.csv", "*.tsv", "*.jsonl", "*.ndjson", "*.json", "*.txt", "*.log")

    def claim(self, file: File) -> Claim | None:
        folder, name = file.folder, file.name
        if name == "scalars.json" and folder.name == "vis_data":
            return Claim(folder.parent.path)
        known = (
            name in _ALWAYS_LOGS
            or (name == "logging.jsonl" and "args.json" in folder.names)
            or (name == "metrics.csv" and is_lightning_folder(folder))
            or (name == "results.csv" and "args.yaml" in folder.names)
            or (name == "result.json" and {"params.json", "progress.csv"} <= folder.names)
        )
        return in_trainer_folder(file) if known else None

    def recognise(self, file: File) -> Claim | None:
        if _is_twin(file):
            return None
        columns = _columns(file)
        names = set(map(column_name, columns))
        if not names.intersection(STEP_COLUMNS):
            return None
        scored = "training_iteration" in names or any(_LOSS.search(name) and columns[name] for name in columns)
        if not file.included and (not scored or names & _DATA_SET_FIELDS):
            return None
        if not _A_FOLDERS_LOG.fullmatch(file.name):
            return Claim(file.path)
        return Claim(file.folder.parent.path) if file.folder.name == "logs" else in_trainer_folder(file)

    def read(self, file: File) -> Facts:
        text = decode(file.read(limits.LOG_BYTES))
        hold_last = False
        if jsons.unwrapped(text[: limits.HEAD_BYTES]).lstrip().startswith(("{", "[")):
            rows, warnings = jsons.rows(text)
            columns = list(dict.fromkeys(key for row in rows[:100] for key in row))
        else:
            header = tables.find_header(text, _has_step)
            if header is None:
                raise (FormatError if "\n" in text else CutShortError)("found no header with a step or epoch column")
            # A write that is under way shows up in whole pages.
            hold_last = file.fresh and (file.patient or file.size % _PAGE == 0) and not text.endswith(("\n", "\r"))
            rows, warnings = tables.rows(text, header, hold_last)
            columns = header.names
        facts = facts_from_rows(rows, dialect_of(file, columns))
        facts.warnings[:0], facts.growing = warnings, hold_last
        return facts


def _has_step(names: list[str]) -> bool:
    return any(column_name(name) in STEP_COLUMNS for name in names)


def _is_twin(file: File) -> bool:
    """MMEngine and Ray Tune write each row to two files."""
    beside = file.folder.names
    if file.name == "progress.csv":
        return "result.json" in beside
    return "scalars.json" in beside and file.name != "scalars.json" and file.folder.name == "vis_data"


def _columns(file: File) -> dict[str, bool]:
    """The columns that the first kilobytes show, and whether each may hold numbers. Empty for what is no table."""
    head = jsons.head(file)
    columns: dict[str, bool] = {}
    if head.startswith(("{", "[")):
        several = head.startswith("[") or re.match(r"[^\n]*\}\s*\n\s*\{", head)
        lines = file.suffix in (".jsonl", ".ndjson") or '"training_iteration"' in head
        if several or lines or file.included:
            for key, numeric in _JSON_KEY.findall(head):
                columns[key] = columns.get(key, False) or bool(numeric)
        return {key: numeric for key, numeric in columns.items() if numeric or column_name(key) not in STEP_COLUMNS}
    text = decode(file.head())
    header = tables.find_header(text, _has_step)
    if header is None:
        return {}
    try:
        rows, _ = tables.rows(text, header, hold_last=file.size > limits.HEAD_BYTES)
    except FormatError:
        return dict.fromkeys(header.names, True)  # reading it will name the fault
    for name in header.names:
        cells = [row[name] for row in rows if name in row]
        columns[name] = not cells or any(number(cell) is not None for cell in cells)
    return columns
