"""Logs that are a table: CSV, TSV, JSON Lines or JSON. This finds their rows; `evidence.py` judges them."""

from __future__ import annotations

import contextlib
import fnmatch
import posixpath
import re

from bridge.adapters import Adapter, Claim, Refusal
from bridge.errors import FormatError
from bridge.formats import frameworks
from bridge.formats.folders import in_trainer_folder
from bridge.formats.tables.documents import logs_in, read_log, table_of
from bridge.formats.tables.evidence import JUDGED_ROWS, Evidence, flattened
from bridge.formats.tables.labels import is_value_column, split_columns
from bridge.formats.tables.lines import header_in, rows_in
from bridge.formats.tables.rows import columns_of
from bridge.formats.tables.steps import is_counter, with_whole_counts
from bridge.formats.tables.trainings import of_several, read_trainings
from bridge.model import Facts
from bridge.model.points import last_step
from bridge.parsing import hints, json_lines, jsons, limits, tables
from bridge.parsing.cells import Row
from bridge.parsing.files import LFS_POINTER, LFS_START, File
from bridge.parsing.frames import Frame
from bridge.parsing.stated_times import shift_to_true_time
from bridge.parsing.text import UNDECODABLE, decode, garbled_keys_warning, is_binary

_PRINTED_METRIC = re.compile(r"(loss|reward|acc\w*)\W{1,4}-?\d+\.\d", re.IGNORECASE)
_LIST_OF_LOSSES = re.compile(r'loss(?:es)?(?:_history|_list)?"\s*:\s*\[\s*-?\d+\.\d[^\]]*,', re.IGNORECASE)
_A_LOSS_IN_A_ROW = re.compile(r'(?:loss|acc)\w*": ?\d+\.\d', re.IGNORECASE)
_A_KEY_OF_A_LOSS = re.compile(r'loss\w*"', re.IGNORECASE)
_NESTED_KEY = re.compile(r'"([^"\\\n]{1,60})"\s*:\s*[\[{]')
_KEY_OF_CURVES = re.compile(r'"(\w{1,60})"\s*:\s*\{\s*"[^"\n]{1,60}"\s*:\s*\[\s*-?\d+\.\d')
_A_FOLDERS_LOG = re.compile(r"(metrics|results?|progress|history|logs?|logging)\.\w+")
_TABLES_BY_FILE_NAME = [
    (re.compile("|".join(map(fnmatch.translate, one.names))).match, one) for one in frameworks.TABLES if one.names
]
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_BLANK_BYTES = 8


class Logs(Adapter):
    patterns = ("*.csv", "*.tsv", "*.jsonl", "*.ndjson", "*.json", "*.txt", "*.log", "*.out", "log")
    reads_any_name = True
    reads_beginnings = True

    def claim(self, file: File) -> Claim | Refusal | None:
        return _claim_by_name(file)

    def recognise(self, file: File) -> Claim | Refusal | None:
        if refusal := self.claim(file):
            return refusal
        if is_binary(file.head()):
            return None
        if file.head().startswith(LFS_START) and _is_named_like_a_log(file):
            return Refusal(LFS_POINTER, lost=True)
        head = _head(file)
        if _is_one_document(file, head):
            return claim_of_a_log(file, []) if _holds_logs(file, head) else _refusal_by_looks(file, head)
        columns, rows = _first_rows(file, head) if file.suffix != ".out" or file.included else ([], [])
        if not columns:
            return _refusal_by_looks(file, head)
        evidence, has_steps = Evidence(file.stem, with_whole_counts(flattened(rows))), any(map(is_counter, columns))
        expected = file.included or table_of(file, columns).steps or (not rows and any(map(hints.is_measure, columns)))
        is_a_table_by_name = file.suffix in (*_TABLE_SUFFIXES, ".json", ".txt", ".log") or file.name == "log"
        is_a_log = evidence.is_log() if is_a_table_by_name else evidence.is_surely_a_log()
        if (has_steps and expected) or is_a_log or (file.included and evidence.measured and len(rows) > 1):
            return claim_of_a_log(file, columns)
        if table_of(file, columns).trials:
            return Claim(file.path)
        return (None if file.included else evidence.refusal()) or _refusal_by_looks(file, head)

    def read(self, file: File) -> Facts:
        head = _text(file.part(0, limits.HEAD_BYTES))
        if _is_one_document(file, head):
            facts = read_log(file, jsons.parse(jsons.unwrapped(_text(file.read(limits.LOG_BYTES)))))
            if facts is None:
                raise FormatError("found no lists of measurements")
        else:
            facts = _read_rows(file, head)
        return finished_reading(file, facts)


def finished_reading(file: File, facts: Facts) -> Facts:
    """Adds what the file's name and date say."""
    last = max((moment for one in (*facts.earlier, facts) for _, moment in one.dated_steps[-1:]), default=0)
    shift = shift_to_true_time(last, file.modified)
    for training in (*facts.earlier, facts):
        training.dated_steps = [(step, moment + shift) for step, moment in training.dated_steps]
        training.part = training.part or _split_of(file)
        _drop_garbled_keys(training)
    if (of_all_ranks := hints.without_rank(file.name, file.folder.names)) != file.name:
        facts.stream = posixpath.join(file.folder.path, of_all_ranks)
    return facts


def _split_of(file: File) -> str | None:
    return hints.split_in(file.stem) or hints.split_of_folder(file.folder.name, file.folder.parent.names)


def _drop_garbled_keys(facts: Facts) -> None:
    if garbled := [series.key for series in facts.series if UNDECODABLE in series.key]:
        facts.series = [series for series in facts.series if series.key not in garbled]
        facts.warnings.append(garbled_keys_warning(garbled))


def _claim_by_name(file: File) -> Claim | Refusal | None:
    name = file.name
    claim = next(filter(None, (table.place(file) for fits, table in _TABLES_BY_FILE_NAME if fits(name))), None)
    is_blank = claim and file.size < _BLANK_BYTES and not file.fresh and not file.head().strip()
    return Refusal("nothing was logged to it") if is_blank else claim


def claim_of_a_log(file: File, columns: list[str]) -> Claim:
    """A file with a general name, such as `train_loss.csv`, is its folder's log. Any other is its own root."""
    folder = Claim(file.folder.parent.path) if file.folder.name == "logs" else in_trainer_folder(file)
    if _A_FOLDERS_LOG.fullmatch(file.name):
        return folder
    stem = posixpath.splitext(hints.without_rank(file.name, file.folder.names))[0]
    has_own_name = hints.own_words(stem, (word for column in columns for word in hints.words(column)))
    return Claim(file.path, within=None if has_own_name else folder.root)


def _read_rows(file: File, head: str) -> Facts:
    if jsons.holds_objects(jsons.unwrapped(head)) and json_lines.is_a_list(head):  # it is written anew each time
        found, header = json_lines.rows(_text(file.read(limits.LOG_BYTES))), None
    else:
        found, header = rows_in(file, header_in)
    columns = header.names if header else found.frame.take(slice(100)).names
    held_back = found.ends_open and file.may_grow
    rows, table = found.frame.take(slice(-1)) if held_back else found.frame, table_of(file, columns)
    if table.trials and rows:
        return of_several(table.trials(file, rows))
    prepared = _with_value_column_named(file, table.prepare(file, rows))
    facts = read_trainings(prepared, table)
    facts.finished, facts.part = table.finished(rows) if rows else None, table.part(file)
    facts.search = table.search(file)
    facts.warnings[:0], facts.growing = found.warnings, held_back
    if found.ends_open and not held_back:
        facts.open_step = last_step(facts.series)
    if found.ends_short and not file.fresh:
        facts.notes.append(f"left out the last line of {file.name}, which is cut short")
    return facts


def _with_value_column_named(file: File, rows: Frame) -> Frame:
    """A file for one metric, as TensorBoard exports it, has the metric's name in its own."""
    column = next((name for name in rows.take(slice(1)).names if is_value_column(name)), None)
    if column is None or not hints.is_measure(file.stem) or split_columns(rows.sample, rows.names):
        return rows
    name = file.stem.rpartition("-tag-")[2]
    return rows.renamed(lambda key: name if key == column else key)


def _text(data: bytes) -> str:
    return decode(data.lstrip(b"\0") if data.startswith(bytes(4)) else data)  # a crash can leave a hole


def _head(file: File) -> str:
    """Enough to show a whole first row, even one with thousands of keys."""
    head = _text(file.head())
    wide = (
        "\n" not in head
        and file.size > limits.HEAD_BYTES
        and (file.suffix in _TABLE_SUFFIXES or "loss" in head.lower())
    )
    return _text(file.part(0, limits.LINE_BYTES)) if wide else head


def _is_one_document(file: File, head: str) -> bool:
    """A single JSON object, and not the first row of several."""
    document = jsons.unwrapped(head).lstrip()
    if not document.startswith("{") or re.match(r"[^\n]*\}\s*\n\s*\{", document) or file.suffix in _TABLE_SUFFIXES:
        return False
    is_a_row = '"training_iteration"' in document or file.included or isinstance(_claim_by_name(file), Claim)
    return not (is_a_row and "\n" not in document.strip() and not _LIST_OF_LOSSES.search(document))


def _is_named_like_a_log(file: File) -> bool:
    is_a_console = file.suffix in (".log", ".out")
    return is_a_console or hints.has(file.stem, hints.LOGS | hints.OBJECTIVES) or bool(_A_FOLDERS_LOG.match(file.name))


def _holds_logs(file: File, head: str) -> bool:
    """Parses the whole file, so only where a name is promising."""
    promising = hints.has(file.stem, hints.LOGS | hints.OBJECTIVES) or any(
        hints.has(key, hints.LOGS) or hints.is_measure(key) or is_counter(key) or key == "columns"
        for key in set(_NESTED_KEY.findall(head))
    )
    has_sets = any(map(hints.split_in, _KEY_OF_CURVES.findall(head)))
    if not (promising or has_sets or _A_LOSS_IN_A_ROW.search(head)) or file.size > limits.SETTINGS_BYTES:
        return False
    try:
        document = jsons.parse(jsons.unwrapped(head)) if file.size <= limits.HEAD_BYTES else jsons.load(file)
    except FormatError:  # reading it will name the fault
        document = jsons.beginning(jsons.unwrapped(head))
    with contextlib.suppress(FormatError):
        return bool(logs_in(file, document))
    return False


def _first_rows(file: File, head: str) -> tuple[list[str], list[Row]]:
    """The columns and rows that the head shows. No columns for what is no table."""
    document = jsons.unwrapped(head).lstrip()
    if jsons.holds_objects(document):
        is_a_list = document.startswith("[")
        lines = [document] if is_a_list else document.splitlines()[:JUDGED_ROWS]
        parsed = [jsons.beginning(line.strip(" ,\0\ufeff")) for line in lines]
        rows = (parsed[0] or []) if is_a_list else parsed
        rows = [row for row in rows[:JUDGED_ROWS] if isinstance(row, dict) and row]
        return columns_of(rows), rows[:-1] if len(rows) > 1 and file.size > len(head) else rows
    if header := header_in(head):
        lines = head.split("\n", JUDGED_ROWS)
        with contextlib.suppress(FormatError):  # reading it will name the fault
            whole_lines = lines[:-1] if len(lines) > JUDGED_ROWS else lines
            return header.names, tables.rows("\n".join(whole_lines), header).frame.as_rows()
        return header.names, []
    return [], []


def _refusal_by_looks(file: File, head: str) -> Refusal | None:
    """None for a file that does not look like a log at all."""
    if file.included:
        return Refusal("matches --include, but has no rows of numbers", lost=True)
    is_a_json_log = file.suffix == ".json" and hints.has(file.stem, hints.LOGS) and _A_KEY_OF_A_LOSS.search(head)
    if _LIST_OF_LOSSES.search(head) or (is_a_json_log and _is_one_document(file, head)):
        try:
            jsons.load(file)
        except FormatError as error:
            return Refusal(str(error), lost=not file.fresh)
    if _LIST_OF_LOSSES.search(head):
        return Refusal("it has lists of losses, but nothing shows that they are by step or epoch", lost=True)
    if file.suffix not in _TABLE_SUFFIXES:
        printed = file.suffix != ".json" and _PRINTED_METRIC.search(head)
        return Refusal("it mentions a measurement, but has no rows with a step and named values") if printed else None
    garbled_lines = "json" in file.suffix and not jsons.holds_objects(head) and _PRINTED_METRIC.search(head)
    if file.size and (_A_FOLDERS_LOG.fullmatch(file.name) or garbled_lines):
        # A table of results has a row for each training, and so no steps.
        lost = "result" not in file.name
        return Refusal("it looks like a log, but no step or epoch column was found at its start", lost)
    return None
