"""Joins what several files say about a model's layout into one Sharding."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeVar

from pydantic import BaseModel

from bridge.model import Array, Facts, Sharding

M = TypeVar("M", bound=BaseModel)


def filled(parts: list[M]) -> M:
    """Each field from the first part that knows it."""
    whole = parts[0].model_copy()
    for part in parts[1:]:
        for name, value in part:
            if getattr(whole, name) is None or (getattr(whole, name) in ((), [], {}) and value):
                setattr(whole, name, value)
    return whole


def joined_sharding(ranked: list[Facts]) -> Sharding | None:
    """`ranked` has the most trusted file first."""
    parts = [(facts.item, facts.sharding) for facts in ranked if facts.sharding]
    if not parts:
        return None
    items: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for item, sharding in parts:
        for array in sharding.arrays:
            items[item][array.name].append(array)
    one_folder = len({item.rpartition("/")[0] for item in items}) == 1
    whole = filled([sharding for _, sharding in parts])
    whole.arrays = []
    for item, arrays in sorted(items.items()):
        label = item.rpartition("/")[2] if one_folder else item.replace("/", ".")
        prefix = f"{label}." if len(items) > 1 else ""
        for name, accounts in sorted(arrays.items()):
            whole.arrays.append(filled(accounts))
            whole.arrays[-1].name = prefix + name
    if len(items) > 1:
        whole.recorded_bytes = None  # one item's total
    return whole
