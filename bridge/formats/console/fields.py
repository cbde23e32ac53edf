"""Finds the counters and the named numbers in a line of no known grammar."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from bridge.formats.console.grammar import NUMBER
from bridge.parsing import hints

_NOT_NUMBERS = re.compile(
    r"\d{1,3}%\|[^\]]{0,600}\]?"  # a bar repeats its values, and rounds them
    r"|\d{1,4}(?:[-/:]\d\d){2}(?:[.,]\d{1,9})?|\d{1,3}:\d\d(?![\d.])|(?:\.py|cuda|mps):\d{1,6}"
)
_WRAPPER_CALL = re.compile(r"(?:tensor|np\.float\d\d|[aA]rray)\(")
_UNIT = r"(?:%|m?s(?:ec)?|[KMG]i?B|(?:it|s)/(?:s|it)|/s)"
_VALUE = re.compile(
    rf"(?<![\w.@/])(?<![A-Za-z]-)([1-9]\d{{0,2}}(?:,\d{{3}}){{1,5}}|{NUMBER})"
    rf"(?: {{0,8}}(?:/|of) {{0,8}}(\d[\d,]{{0,18}}))?"
    rf"(?: ?{_UNIT})?(?!\w|[.,-]\d)"
)
_WORD = r"[^\W\d][\w/@.%-]{0,60}(?:\([\w/%]{1,12}\))?"
_NAME = re.compile(rf"({_WORD}(?: {_WORD}){{0,2}})[\"']?( {{0,12}}[=:] {{0,12}}| {{0,12}})[\"'\[#]? {{0,8}}$")
_ENDS_WITH_IS = re.compile(r"(?: so far)? is:? {1,3}$")
_DIGITS = re.compile(r"\d+")
_FILLER = re.compile(r"^(?:(?:INFO|DEBUG|WARNING|with|and|at|the|a|of|for|on|is|in) )+")
_WORDS_OF_NO_ROW = re.compile(
    r"(?i)\b(sav(ed|ing)|best|load(ed|ing)|resum\w+|restor\w+|improved|early|warning|error)\b[^=]"
)
_STEP = re.compile(
    r"(?i)(?:^|[ /])((?:(?:global|train(?:ing)?|env|num)[_ ]?)?"
    r"(?:(?:time)?steps?|iter(?:ation)?s?|itr?|updates?|batch))$"
)
_EPOCH = re.compile(r"(?i)(?:^|[ /_])(epochs?|ep|episode|round)$")
_A_SETTING = re.compile(r"(?i)(total|max|warmup|per|every|last) \w+$")
_BATCH_NAMES = ("", "batch")
_MOST_LAYOUTS = 1000
_LONGEST_GAP, _HEADING_WORDS = 200, 5


class Meaning(NamedTuple):
    """What the words of a line say of its numbers. Each int is an index into the line's numbers."""

    step: int | None
    counts_batches: bool
    """The step has no name or is called `batch`, so it may count within an epoch or an evaluation."""
    epoch: int | None
    names: tuple[tuple[int, str], ...]
    measures: tuple[int, ...]
    """Those of `names` that measure the training, as a loss does."""
    evaluates: bool
    is_heading: bool = False
    """It says little more than which epoch begins."""


_NO_ROW = Meaning(step=None, counts_batches=False, epoch=None, names=(), measures=(), evaluates=False)


class Fields(NamedTuple):
    meaning: Meaning
    values: list[str]
    totals: list[str]
    """The 100 of `7/100`, or an empty text."""


class _Layout(NamedTuple):
    meaning: Meaning
    values: list[slice]
    totals: list[slice]
    digits_in_names: list[tuple[int, str]]
    """With their places in the line, because an outline does not tell `top1` from `top5`."""


class FieldFinder:
    """A log's rows differ in little but their digits, so the numbers' places are kept for each outline."""

    def __init__(self) -> None:
        self._layouts: dict[bytes, _Layout] = {}

    def fields_in(self, line: str, outline: bytes) -> Fields:
        layout = self._layouts.get(outline)
        if layout is None or not all(line.startswith(digits, at) for at, digits in layout.digits_in_names):
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[outline] = _layout(line)
        return Fields(layout.meaning, [line[at] for at in layout.values], [line[at] for at in layout.totals])


def _layout(line: str) -> _Layout:
    plain = _WRAPPER_CALL.sub(lambda found: " " * len(found[0]), line)
    plain = _NOT_NUMBERS.sub(lambda found: "|" * len(found[0]), plain)
    found = list(_VALUE.finditer(plain))
    starts, ends = [0, *(one.end() for one in found)], [*(one.start() for one in found), len(plain)]
    gaps = tuple(plain[start:end] for start, end in zip(starts, ends, strict=True))
    meaning = _meaning(gaps, tuple(bool(one[2]) for one in found))
    digits = [(starts[at] + word.start(), word[0]) for at, _ in meaning.names for word in _DIGITS.finditer(gaps[at])]
    return _Layout(meaning, [slice(*one.span(1)) for one in found], [slice(*one.span(2)) for one in found], digits)


@lru_cache(maxsize=256)
def _meaning(gaps: tuple[str, ...], are_fractions: tuple[bool, ...]) -> Meaning:
    """`gaps` are the texts before, between and after a line's numbers."""
    steps, epoch, names, prose = _labels(gaps, are_fractions)
    if _WORDS_OF_NO_ROW.search(f"{prose} "):
        return _NO_ROW
    step = min(steps, key=lambda at: (not steps[at].startswith("global"), steps[at] in _BATCH_NAMES), default=None)
    split = hints.split_in(prose)
    prefix = f"{split}/" if split not in (None, hints.TRAIN) else ""
    keys = tuple((at, name if hints.split_in(name) else prefix + name) for name, at in names.items())
    keys = _with_the_first_split(keys)
    measures = {at: key for at, key in keys if _is_measurement(key)}
    return Meaning(
        step=step,
        counts_batches=steps.get(step or 0) in _BATCH_NAMES,
        epoch=epoch,
        names=keys,
        measures=tuple(measures),
        evaluates=bool(measures) and all(hints.split_in(key) not in (None, hints.TRAIN) for key in measures.values()),
        is_heading=len(hints.words(_FILLER.sub("", prose))) <= _HEADING_WORDS,
    )


def _labels(
    gaps: tuple[str, ...], are_fractions: tuple[bool, ...]
) -> tuple[dict[int, str], int | None, dict[str, int], str]:
    """The numbers that may be the step, the epoch, the other named numbers, and the words that name none of those."""
    steps: dict[int, str] = {}
    names: dict[str, int] = {}
    epoch, prose = None, [gaps[-1][:_LONGEST_GAP]]
    for at, is_fraction in enumerate(are_fractions):
        gap = _ENDS_WITH_IS.sub(": ", gaps[at][-_LONGEST_GAP:])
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
    without_paths = (word for word in " ".join(prose).split() if not re.search(r"\w[/.]\w", word))
    return steps, epoch, names, " ".join(without_paths)


def _is_measurement(key: str) -> bool:
    return hints.has(key, hints.MEASURES - {"lr"}) or hints.is_loss(key)


def _with_the_first_split(keys: tuple[tuple[int, str], ...]) -> tuple[tuple[int, str], ...]:
    """In `val loss: 0.4 acc: 0.8`, the accuracy is the validation's too."""
    result, split, names = [], "", {key for _, key in keys}
    for at, key in keys:
        first_word = key.partition(" ")[0]
        if hints.split_in(key):
            split = first_word if " " in key and first_word.lower() in hints.SPLITS else ""
        is_of_the_split = split and not hints.split_in(key) and _is_measurement(key) and f"{split} {key}" not in names
        result.append((at, f"{split} {key}" if is_of_the_split else key))
    return tuple(result)
