"""Which of a run's params a person wants to see first."""

from __future__ import annotations

from collections.abc import Iterable

from bridge.model import Param, Run
from bridge.model.settings import param_text
from bridge.parsing import hints
from bridge.support.words import duration_text

_VALUE_CHARS = 24
_FIRST_PARAMS = ("lr", "batch", "epochs", "steps", "optim", "seed")
_SPELLINGS = {"learning": "lr", "bs": "batch", "batchsize": "batch", "optimizer": "optim"}
_QUALIFIERS = frozenset({"train", "training", "per", "device", "gpu", "global", "micro", "base", "initial", "random"})
_QUALIFIERS |= {"max", "num", "n", "total", "size", "rate", "name", "type"}


def most_telling_params(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (_kind(key), not hints.is_hyperparameter(key), key.count("."), len(key), key))


def main_params(run: Run) -> dict[str, Param]:
    """One each for the learning rate, the batch, the length, the optimizer and the seed."""
    is_set = [key for key, value in run.params.items() if type(value) in (int, float, str) and value not in ("", -1)]
    first: dict[int, str] = {}
    for key in most_telling_params(is_set):
        first.setdefault(_kind(key), key)
    return {key: run.params[key] for kind, key in first.items() if kind < len(_FIRST_PARAMS)}


def _kind(key: str) -> int:
    own = {_SPELLINGS.get(word, word) for word in hints.words(key.rpartition(".")[2].removesuffix("0"))} - _QUALIFIERS
    return next((kind for kind, word in enumerate(_FIRST_PARAMS) if own == {word}), len(_FIRST_PARAMS))


def value_text(value: Param) -> str:
    text = f"{value:.5g}" if isinstance(value, float) else param_text(value)
    return text if len(text) <= _VALUE_CHARS else f"...{text[3 - _VALUE_CHARS :]}"


def duration_of(run: Run) -> str:
    return duration_text(run.duration) if run.duration else ""
