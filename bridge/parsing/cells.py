"""What counts as a number in a log."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from bridge.parsing import limits

Row = dict[str, Any]
NUMBER_TYPES = {int, float}
PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_NUMBER_TEXT = re.compile(rf"\s*{PLAIN_NUMBER.pattern}\s*", re.IGNORECASE)


def number(value: Any) -> float | None:
    """A JSON number, text that spells one, or a list of just one. A boolean is not a number."""
    if type(value) is list and len(value) == 1 and type(value[0]) in NUMBER_TYPES:
        value = value[0]
    elif type(value) is str and value.endswith("%"):
        value = value[:-1]
    if type(value) in NUMBER_TYPES or (isinstance(value, str) and _NUMBER_TEXT.fullmatch(value)):
        try:
            return float(value)
        except OverflowError:
            return None
    return None


def whole(value: Any) -> int | None:
    """A whole number that is small enough to be a step or a count."""
    if type(value) is int:
        return value if abs(value) <= limits.STEP else None
    found = number(value)
    return int(found) if found is not None and abs(found) <= limits.STEP and found == int(found) else None


def leaves(
    key: str, value: Any, separator: str = ".", depth: int = 0, is_leaf: Callable[[Any], bool] | None = None
) -> Iterator[tuple[str, Any]]:
    """The values inside nested dicts, each with its joined key. `is_leaf` says which dicts stay whole."""
    limits.check(depth, limits.NESTING, "nesting")
    if isinstance(value, dict) and not (is_leaf and is_leaf(value)):
        for name, child in value.items():
            yield from leaves(f"{key}{separator}{name}", child, separator, depth + 1, is_leaf)
    else:
        yield key, value
