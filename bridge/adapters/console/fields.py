"""Finds the counters and the named numbers in a line of no known grammar."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from bridge.adapters.console.grammar import NUMBER
from bridge.parsing import hints

_NOT_NUMBERS = re.compile(
    r"\d{1,3}%\|[^\]]{0,600}\]?"  # a bar repeats its values, and rounds them
    r"|\d{1,4}(?:[-/:]\d\d){2}(?:[.,]\d{1,9})?|\d{1,3}:\d\d(?![\d.])|(?:\.py|cuda):\d{1,6}"
)
_WRAPPED = re.compile(r"(?:tensor|np\.float\d\d|[aA]rray)\(")
_UNIT = r"(?:%|m?s(?:ec)?|[KMG]i?B|(?:it|s)/(?:s|it)|/s)"
_VALUE = re.compile(
    rf"(?<![\w.@/])(?<![A-Za-z]-)([1-9]\d{{0,2}}(?:,\d{{3}}){{1,5}}|{NUMBER})"
    rf"(?: {{0,8}}(?:/|of) {{0,8}}(\d[\d,]{{0,18}}))?"
    rf"(?: ?{_UNIT})?(?!\w|[.,-]\d)"
)
_WORD = r"[^\W\d][\w/@.%-]{0,60}(?:\([\w/%]{1,12}\))?"
_NAME = re.compile(rf"({_WORD}(?: {_WORD}){{0,2}})[\"']?( {{0,12}}[=:] {{0,12}}| {{0,12}})[\"'\[#]? {{0,8}}$")
_FILLER = re.compile(r"^(?:(?:INFO|DEBUG|WARNING|with|and|at|the|a|of|for|on|is|in) )+")
_NO_ROW = re.compile(r"(?i)\b(sav(ed|ing)|best|load(ed|ing)|resum\w+|restor\w+|improved|early|warning|error)\b[^=]")
_STEP = re.compile(
    r"(?i)(?:^|[ /])((?:(?:global|train(?:ing)?|env|num)[_ ]?)?"
    r"(?:(?:time)?steps?|iter(?:ation)?s?|itr?|updates?|batch))$"
)
_EPOCH = re.compile(r"(?i)(?:^|[ /_])(epochs?|ep|episode|round)$")
_A_SETTING = re.compile(r"(?i)(total|max|warmup|per|every|last) \w+$")
_LONGEST_GAP = 200


class Shape(NamedTuple):
    """What the words between a line's numbers say of them, by their positions."""

    step: int | None
    counts_batches: bool
    """The step has no name, or one that only an epoch's or an evaluation's own count has."""
    epoch: int | None
    names: tuple[tuple[int, str], ...]
    measures: tuple[int, ...]
    evaluates: bool


class Fields(NamedTuple):
    shape: Shape
    values: list[str]
    totals: list[str | None]
    """The 100 of `7/100`."""


def fields_in(line: str) -> Fields:
    parts = _VALUE.split(_NOT_NUMBERS.sub("|", _WRAPPED.sub("", line) if "(" in line else line))
    gaps, totals = tuple(parts[0::3]), parts[2::3]
    return Fields(_shape(gaps, tuple(map(bool, totals))), parts[1::3], totals)


@lru_cache(maxsize=256)
def _shape(gaps: tuple[str, ...], are_fractions: tuple[bool, ...]) -> Shape:
    """A log has few shapes of line, so this is seldom worked out."""
    steps: dict[int, str] = {}
    names: dict[str, int] = {}
    epoch, prose = None, [gaps[-1][:_LONGEST_GAP]]
    for at, is_fraction in enumerate(are_fractions):
        gap = gaps[at][-_LONGEST_GAP:]
        found = _NAME.search(gap)
        name = _FILLER.sub("", found[1]) if found else ""
        counter = None if _A_SETTING.search(name) else _STEP.search(name) or _EPOCH.search(name)
        if counter and counter.re is _EPOCH:
            epoch = at if epoch is None else epoch
        elif counter or (is_fraction and not hints.is_measure(name) and "[" in gap[-12:]):
            steps[at] = counter[1].lower() if counter else ""
        elif found and not is_fraction and (found[2].strip() or " " not in name or hints.is_measure(name.split()[-1])):
            names.setdefault(name, at)
            gap = gap[: found.start()]
        prose.append(gap)
    words = " ".join(word for word in " ".join(prose).split() if not re.search(r"\w[/.]\w", word))
    if _NO_ROW.search(f"{words} "):
        return Shape(None, False, None, (), (), False)
    step = min(steps, key=lambda at: (not steps[at].startswith("global"), steps[at] in ("", "batch")), default=None)
    split = hints.split_in(words)
    prefix = f"{split}/" if split not in (None, hints.TRAIN) else ""
    keys = tuple((at, name if hints.split_in(name) else prefix + name) for name, at in names.items())
    keys = _with_the_first_split(keys)
    measures = {at: key for at, key in keys if hints.has(key, hints.MEASURES - {"lr"}) or hints.is_loss(key)}
    evaluates = bool(measures) and all(hints.split_in(key) not in (None, hints.TRAIN) for key in measures.values())
    return Shape(step, steps.get(step or 0) in ("", "batch"), epoch, keys, tuple(measures), evaluates)


def _with_the_first_split(keys: tuple[tuple[int, str], ...]) -> tuple[tuple[int, str], ...]:
    """In `val loss: 0.4 acc: 0.8`, the accuracy is the validation's too."""
    result, split = [], ""
    for at, key in keys:
        first_word = key.partition(" ")[0]
        if hints.split_in(key):
            split = first_word if " " in key and first_word.lower() in hints.SPLITS else ""
        result.append((at, f"{split} {key}" if split and not hints.split_in(key) and hints.is_measure(key) else key))
    return tuple(result)
