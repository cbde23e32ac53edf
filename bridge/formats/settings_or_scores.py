"""Tells settings from final scores, in a document of unknown origin."""

from __future__ import annotations

import re
from typing import Any

from bridge.formats.framework import Document
from bridge.model import Facts
from bridge.parsing import hints
from bridge.parsing.cells import leaves, whole
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten

_MOST_UNNAMED_VALUES = 300
_MOST_SCORES = 1000
_MODEL_WORDS = frozenset({"model", "checkpoint", "ckpt", "weights", "adapter", "run"})


def _values(document: Document) -> dict[str, Any]:
    return {name: leaf for key, value in document.items() for name, leaf in leaves(str(key), value, "/")}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_score(key: str, value: Any) -> bool:
    return type(value) is float and hints.is_measure(key) and not _is_setting(key)


def _is_setting(key: str) -> bool:
    group, _, name = key.rpartition("/")
    is_a_coefficient = not {"weight", "weights", "coef", "scale", "threshold", "lambda"}.isdisjoint(hints.words(name))
    return hints.has(group, hints.SETTINGS) or hints.is_hyperparameter(name) or is_a_coefficient


def is_settings(file: File, document: Document) -> bool:
    """The file's or folder's name decides; failing that, a hyperparameter or the mix of values that settings have."""
    if hints.has(file.stem, hints.SETTINGS):
        return True
    if hints.has(file.stem, hints.SCORES | hints.MEASURES):
        return False
    if hints.has(file.folder.name, hints.SETTINGS):
        return True
    values = flatten(document)
    if file.suffix == ".json" and any(_is_score(*pair) for pair in _values(document).items()):
        return False
    numbers = [key for key, value in values.items() if _is_number(value)]
    if any(hints.is_hyperparameter(key.rpartition(".")[2]) for key in numbers):
        return file.suffix != ".json" or len(values) <= _MOST_UNNAMED_VALUES
    # A table of labels or counts has one kind of value. YAML is hardly ever used for data.
    mixed = len(numbers) < len(values) or file.suffix != ".json"
    listing = any(word.isdigit() for key in values for word in key.split("."))
    return len(numbers) > 1 and mixed and not listing and len(values) <= _MOST_UNNAMED_VALUES


def contents(file: File, document: Document) -> Facts:
    """Its scores, and the settings that it records beside them. Empty where no name suggests a score."""
    values = _values(document)
    named = hints.has(file.stem, hints.SCORES | hints.MEASURES)
    if len(values) > _MOST_SCORES or not (named or any(_is_score(*pair) for pair in values.items())):
        return Facts(format="scores")
    scores = {
        key: value
        for key, value in values.items()
        if _is_number(value) and not _is_setting(key) and hints.counter_rank(key) is None and not _is_unix_time(value)
    }
    split = hints.split_in(file.stem)
    prefix = f"{split}/" if split and not any(map(hints.split_in, scores)) else ""
    series = to_columns([{prefix + key: value for key, value in scores.items()}], [0]).series
    facts = Facts(format="scores", scores=series, params=recorded_settings(document), step=whole(values.get("step")))
    facts.evaluates = next((path for key, path in values.items() if series and _names_the_model(key, path)), None)
    return facts


def _names_the_model(key: str, value: Any) -> bool:
    """Not a base model, nor the best of several."""
    words = set(hints.words(key.rpartition("/")[2]))
    is_named = words & _MODEL_WORDS and words <= _MODEL_WORDS | {"path", "dir", "name", "or", "file", "id"}
    return bool(is_named) and isinstance(value, str) and bool(re.search(r"[\\/]", value))


def recorded_settings(document: Document) -> dict[str, Any]:
    """What a document of results says of the settings: a `config` object, or hyperparameters at its top."""
    params = {key: value for key, value in document.items() if _is_number(value) and _is_setting(str(key))}
    for key, value in document.items():
        if isinstance(value, dict) and hints.has(str(key), hints.SETTINGS):
            params |= value
    return flatten(params) if params else {}


def _is_unix_time(value: float) -> bool:
    return isinstance(value, float) and 1.2e9 < value < 2.2e9
