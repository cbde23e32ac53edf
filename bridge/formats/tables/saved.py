"""Histories that a script saves whole: arrays, pickles, Parquet, workbooks, YAML, and columns without a header."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal
from bridge.errors import CutShortError, FormatError
from bridge.formats.tables.adapter import claim_of_a_log, finished_reading
from bridge.formats.tables.documents import logs_in, read_log, refusal_of
from bridge.formats.tables.evidence import runs_like_a_curve
from bridge.model import Facts
from bridge.parsing import hints, limits, saved
from bridge.parsing.cells import NUMBER_TYPES
from bridge.parsing.files import File
from bridge.parsing.text import decode, is_binary, with_unix_breaks

_A_KEY_OF_A_HISTORY = re.compile(rb"(?i)loss|accura|reward|[_\W]acc|epoch|mean_test_")
_LIST_IN_YAML = re.compile(
    r"(?im)(?:loss|acc|reward)\w*: *(?:\[ *|\n *- )-?\d+\.\d|^ *- +\w+: .*\n(?: .*\n){0,9}? .*loss\w*: \d"
)
_PRINTED_DICT = re.compile(r"\s*(\[\s*)?\{'")
_BARE_NUMBERS = re.compile(r"(?:#.*\n)*[\s\[(]*(?:tensor\(|np\.float\d\d\()?[-+.\d]+(?:e[-+]?\d+)?[\s,;\])]")
_HISTORY_WORDS = frozenset({"history", "histories", "hist", "curve", "curves"})
_OF_ANY_SAMPLE = frozenset({"score", "scores", "error", "errors", "err", "map", "lr", "precision", "recall", "entropy"})
"""An array of these more often has one for each sample or threshold."""
_NAMES_OF_MODELS = frozenset({"model", "best", "checkpoint", "ckpt", "weights", "net", "epoch"})
_WEIGHTS, _YAML = (".pt", ".pth"), (".yaml", ".yml")
_MOST_COLUMNS, _FEWEST_VALUES, _SEARCHED_BYTES = 12, 3, 2 * limits.MIB
_IN_NO_ORDER = Refusal(
    "it is named like a history, but its values are in no order; if it is one, name it with --include", lost=True
)


class Saved(Adapter):
    patterns = ("*.yaml", "*.yml", "*.xlsx", "*.json", "*.txt", "*.csv", "*.tsv", "*.log", "*.out")
    reads_any_name = True

    def recognise(self, file: File) -> Claim | Refusal | None:
        if not _is_worth_loading(file):
            return None
        is_expected = file.included or _key_in_the_name(file) is not None
        try:
            document = saved.load(file)
        except saved.MissingExtraError as error:
            return Refusal(str(error), lost=True)
        except FormatError as error:
            may_be_another_readers = _is_text(file) and file.suffix not in _YAML
            return Refusal(str(error), lost=not file.fresh) if is_expected and not may_be_another_readers else None
        if columns := _bare_columns(file, document):
            return claim_of_a_log(file, []) if _is_a_history(file, columns) else _IN_NO_ORDER
        if logs_in(file, document, must_be_sure=not file.included):
            return claim_of_a_log(file, [])
        if is_expected and saved.is_pickle(file.head()) and re.search(rb"pandas\.core|torch\._utils", file.head()):
            why = "its numbers are pickled as tensors or a DataFrame, which only their library reads; save plain lists"
            return Refusal(why, lost=True)
        return refusal_of(file, document)

    def read(self, file: File) -> Facts:
        ends_open = _is_text(file) and file.part(max(file.size - 1, 0), 1) not in (b"\n", b"]", b"}", b"\0")
        if ends_open and file.may_grow:
            raise CutShortError("its last number may lack digits")
        document = saved.load(file)
        columns = _bare_columns(file, document)
        facts = read_log(file, columns or document, is_known_to_be_one=bool(columns))
        if facts is None or not facts.series:
            raise FormatError("found no lists of measurements")
        if columns and max(map(len, facts.series)) < _FEWEST_VALUES:
            raise CutShortError("it has too few values for a history")
        if ends_open:  # the last column is the shortest, and the last row the furthest
            is_by_column = isinstance(document, dict) and all(isinstance(one, list) for one in document.values())
            facts.open_step = (min if is_by_column or columns else max)(int(one.steps[-1]) for one in facts.series)
        return finished_reading(file, facts)


def _is_text(file: File) -> bool:
    head = file.head()
    return not (is_binary(head) or saved.is_pickle(head) or head.startswith((saved.NPY, saved.ZIP, saved.PARQUET)))


def _key_in_the_name(file: File) -> str | None:
    """What a file of bare numbers holds, by its own name or its folder's: `val_loss` for `resnet_val_loss.npy`."""
    for name in (file.stem, f"{file.stem} {file.folder.name}"):
        words = list(dict.fromkeys(hints.words(name)))
        measures = [word for word in words if hints.is_measure(word)]
        is_of_a_training = hints.split_in(name) == hints.TRAIN or not _HISTORY_WORDS.isdisjoint(words)
        if set(measures) - _OF_ANY_SAMPLE or (measures and is_of_a_training):
            return "_".join(word for word in words if word in measures or word in hints.SPLITS or word in ("d", "g"))
        if name == file.stem and not hints.own_words(name) and not _HISTORY_WORDS.isdisjoint(words):
            return "_".join(word for word in words if word in _HISTORY_WORDS or word in hints.SPLITS)
    return file.stem if file.included else None


def _is_worth_loading(file: File) -> bool:
    """By its name and its first bytes. An array of numbers has no other name than its file's."""
    head, is_named = file.head(), _key_in_the_name(file) is not None
    is_named_as_a_log = is_named or hints.has(file.stem, hints.LOGS | hints.SCORES)
    is_a_history, is_small = hints.has(file.stem, _HISTORY_WORDS), file.size < _SEARCHED_BYTES
    if file.suffix in _WEIGHTS:
        return is_named_as_a_log and not hints.has(file.stem, _NAMES_OF_MODELS) and (is_small or is_a_history)
    if file.size > limits.HISTORY_BYTES:  # loading will name the limit
        return is_named or is_a_history
    if head.startswith(saved.NPY):
        return is_named or (b"'|O'" in head[:200] and _has_a_key(file)) or bool(_A_KEY_OF_A_HISTORY.search(head[:500]))
    if saved.is_pickle(head):
        return is_named or (is_named_as_a_log and is_small) or ((is_named_as_a_log or is_small) and _has_a_key(file))
    if head.startswith(saved.PARQUET) or file.suffix == ".npz":  # both have their names at the end
        return is_named or bool(
            _A_KEY_OF_A_HISTORY.search(file.part(max(file.size - limits.HEAD_BYTES, 0), limits.HEAD_BYTES))
        )
    if file.suffix == ".xlsx":
        return is_named_as_a_log or file.size < _SEARCHED_BYTES // 8
    text = with_unix_breaks(decode(head))
    if file.suffix in _YAML:
        return bool(_LIST_IN_YAML.search(text))
    return bool((is_named and _BARE_NUMBERS.match(text)) or (_PRINTED_DICT.match(text) and _has_a_key(file)))


def _has_a_key(file: File) -> bool:
    return bool(_A_KEY_OF_A_HISTORY.search(file.part(0, _SEARCHED_BYTES)))


def _bare_columns(file: File, document: Any) -> dict[str, list[Any]] | None:
    """For numbers without names. Several columns are numbered, and a first one that rises is the step."""
    key = _key_in_the_name(file)
    if key is None or not isinstance(document, list) or not document:
        return None
    if all(map(_is_number, document)):
        return {key: document}
    if not all(isinstance(row, list) and row and all(map(_is_number, row)) for row in document):
        return None
    widths = set(map(len, document))
    is_by_row = len(widths) == 1 and max(widths) <= min(_MOST_COLUMNS, max(len(document), _FEWEST_VALUES + 1))
    columns = [list(column) for column in zip(*document, strict=True)] if is_by_row else document
    first = columns[0]
    counts = len(columns) > 1 and all(a < b and float(a).is_integer() for a, b in pairwise(first)) and len(first) > 1
    counted, values = ({"step": first}, columns[1:]) if counts else ({}, columns)
    if len(values) > _MOST_COLUMNS:
        return None
    return counted | {key if len(values) == 1 else f"{key}/{at}": column for at, column in enumerate(values)}


def _is_number(value: Any) -> bool:
    return type(value) in NUMBER_TYPES


def _is_a_history(file: File, columns: dict[str, list[Any]]) -> bool:
    """An evaluation's curve may be in no order. Then the training's own lies beside it."""
    key, curves = _key_in_the_name(file) or "", [values for name, values in columns.items() if name != "step"]
    beside = (name for name in file.folder.names if name.endswith(file.suffix) and hints.is_measure(name))
    is_of_a_training = hints.split_in(key) and any(hints.split_in(name) == hints.TRAIN for name in beside)
    is_long_enough = max(map(len, curves)) >= _FEWEST_VALUES
    return is_long_enough and bool(file.included or is_of_a_training or any(map(runs_like_a_curve, curves)))
