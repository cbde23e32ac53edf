"""What differs between two runs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from bridge.model import Array, Run
from bridge.model.points import by_training_step, last_step
from bridge.model.settings import canonical, param_text
from bridge.model.weights import without_containers
from bridge.pages.best import best_of, most_telling_metrics
from bridge.pages.sharding_page import partition_text, shape_text
from bridge.parsing import hints
from bridge.support.words import duration_text, non_finite_text, size_text

Pair = tuple[Any, Any]
"""What the first run has and what the second has. None where one has nothing."""
_SECTION_OF_A_TAG = {
    "software": "versions",
    "git": "versions",
    "hardware": "hardware",
    "sharding": "layout",
    "parameters": "layout",
    "performance": "speed",
    "compute": "speed",
    "health": "results",
    "exit": "results",
}
SECTIONS = ("params", "versions", "hardware", "results", "speed", "layout", "tags")


class Differences(BaseModel):
    """Each field has only what differs."""

    names: tuple[str, str]
    paths: tuple[str, str]
    params: dict[str, Pair] = {}
    versions: dict[str, Pair] = {}
    hardware: dict[str, Pair] = {}
    results: dict[str, Pair] = {}
    speed: dict[str, Pair] = {}
    layout: dict[str, Pair] = {}
    tags: dict[str, Pair] = {}
    arrays: dict[str, Pair] = {}
    """For each run, the array's `shape`, `dtype`, `partition` and `bytes_per_device`."""

    @classmethod
    def between(cls, first: Run, second: Run) -> Differences:
        mine, theirs = _facts_of(first), _facts_of(second)
        sections = {name: _differing(mine[name], theirs[name]) for name in mine}
        return cls(names=(first.name, second.name), paths=(first.path, second.path), **sections)

    def rows(self) -> dict[str, list[tuple[str, str, str]]]:
        """In words, for each section that has any."""
        sections = {name: getattr(self, name) for name in SECTIONS}
        rows = {
            name: [(key, _text(key, a), _text(key, b)) for key, (a, b) in one.items()] for name, one in sections.items()
        }
        rows["arrays"] = [(name, _array_text(a, b), _array_text(b, a)) for name, (a, b) in self.arrays.items()]
        return {name: found for name, found in rows.items() if found}


def _differing(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Pair]:
    pairs = {key: (mine.get(key), theirs.get(key)) for key in {**mine, **theirs}}
    return {key: pair for key, pair in pairs.items() if canonical(pair[0]) != canonical(pair[1])}


def _facts_of(run: Run) -> dict[str, dict[str, Any]]:
    facts: dict[str, dict[str, Any]] = {name: {} for name in SECTIONS}
    facts["params"] = run.params
    facts["results"] = {"status": run.status, "steps": last_step(by_training_step(run.history))}
    for series in (one for one in most_telling_metrics(run) if one.key in run.history and hints.is_measure(one.key)):
        best = best_of(series, run) if len(series) > 1 else None
        value = best.value if best else float(series.values[-1])
        facts["results"][f"best {series.key}" if best else series.key] = (
            value if math.isfinite(value) else non_finite_text(value)
        )
    for key, tag in sorted(run.tags.items()):
        facts[_SECTION_OF_A_TAG.get(key.partition(".")[0], "tags")][key] = tag
    return facts | {"arrays": _arrays_of(run)}


def _arrays_of(run: Run) -> dict[str, Any]:
    """The largest first. One run may have its weights from a checkpoint, where they lie in a larger tree."""
    arrays, mesh = (run.sharding.arrays, run.sharding.mesh) if run.sharding else ([], {})
    names = [without_containers(array.name) for array in arrays]
    names = names if len(set(names)) == len(names) else [array.name for array in arrays]
    largest_first = sorted(zip(names, arrays, strict=True), key=lambda pair: -(pair[1].bytes or 0))
    return {name: _placement(array, mesh) for name, array in largest_first}


def _placement(array: Array, mesh: dict[str, int]) -> dict[str, Any]:
    partition = None if array.sharded is None and not array.on_host else partition_text(array, mesh)
    shape = None if array.shape is None else list(array.shape)
    return {"shape": shape, "dtype": array.dtype, "partition": partition, "bytes_per_device": array.bytes_per_device}


def _text(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if type(value) is int and "bytes" in key and key.startswith(("sharding.", "hardware.", "performance.")):
        return size_text(value)
    if type(value) in (int, float) and key.startswith("compute.") and key.endswith("_seconds"):
        return duration_text(value)
    return f"{value:.5g}" if isinstance(value, float) else param_text(value)


def _array_text(mine: dict[str, Any] | None, theirs: dict[str, Any] | None) -> str:
    """Its shape and type only where they differ too."""
    if mine is None:
        return "-"
    words = {"shape": shape_text(mine["shape"]), "dtype": mine["dtype"]}
    parts = [text for field, text in words.items() if not theirs or mine[field] != theirs[field]]
    parts += [mine["partition"], mine["bytes_per_device"] and size_text(mine["bytes_per_device"])]
    return ", ".join(filter(None, parts))
