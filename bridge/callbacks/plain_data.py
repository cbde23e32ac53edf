"""Turns the objects of a live training into numbers, strings, lists and dicts."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any

_DEEPEST = 12


def plain_data(value: Any, depth: int = 0) -> Any:
    """An object of an unknown kind becomes the name of its class, as its repr may differ between processes."""
    if isinstance(value, Enum):
        return plain_data(value.value, depth)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, PurePath) or type(value).__name__ in ("dtype", "device"):
        return str(value)
    if isinstance(value, Namespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = _attributes(value)
    if depth < _DEEPEST and isinstance(value, Mapping):
        return {str(key): plain_data(child, depth + 1) for key, child in value.items()}
    if depth < _DEEPEST and isinstance(value, Sequence | set) and not isinstance(value, bytes):
        return [plain_data(child, depth + 1) for child in (sorted(value, key=str) if isinstance(value, set) else value)]
    if getattr(value, "shape", None) == ():
        return value.item()
    kind = value if hasattr(value, "__qualname__") else type(value)
    return f"{kind.__module__}.{kind.__qualname__}"


def _attributes(value: Any) -> dict[str, Any]:
    if hasattr(value, "__dict__"):
        return dict(vars(value))
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}  # it has slots
