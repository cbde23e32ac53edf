"""An option's value, from each form in which a person may give it. A ValueError completes "--option ..."."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from bridge.parsing.cells import leaves

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def as_seconds(duration: object) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if duration == "never":
        return math.inf
    if match := re.fullmatch(r"(\d+\.?\d*)\s*([smhdw]?)", str(duration).strip()):
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError(f"takes a duration such as 90s, 10m, 24h or 30d, not {duration!r}")


def as_tuple(given: Any) -> tuple[Any, ...]:
    many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(os.fspath(one) if isinstance(one, os.PathLike) else one for one in many)


def as_pairs(given: Any, form: str = "KEY=VALUE") -> dict[str, Any]:
    """TOML makes a table of each part of `a.b = 1`, so nested ones get their dotted names back."""
    from bridge.model.own_tags import OWN_PREFIX  # the model brings NumPy, which `--help` does without

    if not isinstance(given, Mapping):
        if malformed := [pair for pair in as_tuple(given) if not isinstance(pair, str) or "=" not in pair]:
            raise ValueError(f"takes {form}, not {malformed[0]!r}")
        given = dict(pair.split("=", 1) for pair in as_tuple(given))
    pairs = {name: leaf for key, value in given.items() for name, leaf in leaves(str(key), value)}
    if wrong := [key for key in pairs if not key or key.startswith(OWN_PREFIX)]:
        raise ValueError(f"cannot take {wrong[0]!r}: a key is not empty, and `{OWN_PREFIX}*` is runbridge's own")
    return pairs
