"""Joins what several files say about a model's layout into one Sharding."""

from __future__ import annotations

from collections import defaultdict
from typing import TypeVar

from pydantic import BaseModel

from bridge.model import Array, Facts, Sharding
from bridge.model.weights import without_containers

M = TypeVar("M", bound=BaseModel)


def first_known(parts: list[M]) -> M:
    """Each field from the first part that knows it."""
    whole = parts[0].model_copy()
    for part in parts[1:]:
        for name, value in part:
            if getattr(whole, name) is None or (getattr(whole, name) in ((), [], {}) and value):
                setattr(whole, name, value)
    return whole


def _first_with(field: str, parts: list[Sharding]) -> Sharding:
    return next((part for part in parts if getattr(part, field) is not None), parts[0])


def without_whole_copies(ranked: list[Facts]) -> list[Facts]:
    """Weights that were gathered into one file, beside the pieces that the devices held, would count twice."""
    layouts = [facts.sharding for facts in ranked if facts.sharding]
    placed = {_own_name(array) for layout in layouts for array in layout.arrays if array.splits is not None}
    items_with_placement = {facts.item for facts in ranked if facts.sharding and _has_placement(facts.sharding)}

    def is_copy(facts: Facts) -> bool:
        names = set(map(_own_name, facts.sharding.arrays)) if facts.sharding else set()
        return bool(names) and facts.item not in items_with_placement and names <= placed

    return [facts.model_copy(update={"sharding": None}) if is_copy(facts) else facts for facts in ranked]


def _has_placement(sharding: Sharding) -> bool:
    return any(array.splits is not None for array in sharding.arrays)


def _own_name(array: Array) -> str:
    return without_containers(array.name)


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
    whole = first_known([sharding for _, sharding in parts])
    whole.worked_out = [name for name, _ in whole if name in _first_with(name, [one for _, one in parts]).worked_out]
    whole.arrays = []
    for item, arrays in sorted(items.items()):
        label = item.rpartition("/")[2] if one_folder else item.replace("/", ".")
        prefix = f"{label}." if len(items) > 1 else ""
        for name, records in sorted(arrays.items()):
            whole.arrays.append(first_known(records))
            whole.arrays[-1].name = prefix + name
    if len(items) > 1:
        whole.recorded_bytes = None  # one item's total
    return whole
