"""The description of a group's parent run: its members, the best first."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from typing import NamedTuple

from bridge.pages.description import quoted
from bridge.pages.summary import hours_text
from bridge.parsing import hints
from bridge.support.words import counted

_MOST_ROWS, _NAME_CHARS = 10, 60


class Member(NamedTuple):
    name: str
    key: str | None
    best: float | None
    diverged_at: int | None
    settings: str | None
    """The same for runs that differ only in their seed. None for a run that has no seed."""
    hours: float | None


def ranking(members: list[Member], most_chars: int) -> str:
    """In Markdown. Empty where there is nothing to compare."""
    key = next((key for key, _ in Counter(one.key for one in members if one.key).most_common(1)), None)
    if key is None or len(members) < 2:
        return ""
    sound = [one for one in members if one.diverged_at is None]
    scored = [one for one in sound if one.key == key and one.best is not None]
    alike: dict[object, list[Member]] = defaultdict(list)
    for one in sorted(scored, key=lambda one: one.name):
        alike[one.settings or one].append(one)
    in_order = sorted(alike.values(), key=lambda seeds: -hints.direction(key) * statistics.mean(_values(seeds)))
    rows = [f"{place}. {_names(seeds)}: {_result(seeds)}" for place, seeds in enumerate(in_order, 1)]
    diverged = sorted((one for one in members if one.diverged_at is not None), key=lambda one: one.name)
    hours = sum(one.hours or 0 for one in members)
    cost = f", {hours_text(hours)} device hours" * all(one.hours for one in members)
    heading = f"**{counted(len(members), 'run')}{cost}.** By the best {quoted(key, _NAME_CHARS)}:"
    for most in range(_MOST_ROWS, 0, -1):
        last = [f"- {_names([one])} diverged at step {one.diverged_at:,}" for one in diverged[: most // 2 + 1]]
        left = len(members) - sum(map(len, in_order[:most])) - len(last)
        parts = heading, "\n".join(rows[:most]), "\n".join(last), f"And {counted(left, 'more run')}." * bool(left)
        if len(text := "\n\n".join(filter(None, parts))) <= most_chars:
            return text
    return ""


def _values(seeds: list[Member]) -> list[float]:
    return [one.best for one in seeds if one.best is not None]


def _names(seeds: list[Member]) -> str:
    return quoted(seeds[0].name, _NAME_CHARS) + f" and {counted(len(seeds) - 1, 'other seed')}" * (len(seeds) > 1)


def _result(seeds: list[Member]) -> str:
    """The spread is the sample's standard deviation."""
    values = _values(seeds)
    return f"{statistics.mean(values):.5g}" + (f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else "")
