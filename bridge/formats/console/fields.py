"""Takes a printed line apart: its numbers, and what the words beside each say of it. `meanings.py` judges values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple

from bridge.formats.console.grammar import NUMBER
from bridge.parsing import hints
from bridge.parsing.text import UNDECODABLE

EPOCH, VERB = "epoch", "is"
MULTIPLES = {"K": 1e3, "M": 1e6, "B": 1e9}
NAME_ENDS, CELL_ENDS = "\x1e", "\x1f"
"""In a line that was made from a table's row, these follow each column's name and each cell."""

_BAR = re.compile(r"\d{1,3}%\|[^|]{0,400}\|")
_ROW_AFTER_A_BAR = re.compile(r".*(?:it/s|s/it)(?:, [^\]]{0,2000})?\](?=.*\d)")
_NOT_NUMBERS = re.compile(
    rf"{_BAR.pattern}|\[[\d:]{{4,12}}(?:<[\d:?]{{1,12}})?, {{1,4}}[\d.?]{{1,12}} ?\w{{1,12}}/\w{{1,12}}"
    r"|\d{1,4}(?:[-/:]\d\d){2}(?:[.,]\d{1,9})?|\d{1,3}:\d\d(?![\d.])|(?:\.py|cuda|mps):\d{1,6}|\bline:? ?\d{1,6}"
    r"|(?<=[/\w])\?\w{1,40}=\S*"  # the query of a URL
    r"|, (?:device|grad_fn|dtype|shape|requires_grad)=(?:\(\)|[^,()]{1,40})"
)
_WRAPPER_CALL = re.compile(r"(?:(?:tf\.)?[tT]ensor|np\.(?:float|int)\d\d|[aA]rray)\(")
_DURATION = r"[mµun]?s|secs?|seconds?|mins?|minutes?|hours?|hrs?"
_UNIT = rf"{_DURATION}|[KMG]i?B|(?:it|s)/(?:s|it)|/s"
_VALUE = re.compile(
    r"(?:(?<![A-Za-z\d_.@/])(?<![A-Za-z]-)|(?<=\b[Ee]poch)|(?<=\b[Ee]poch[-_])|(?<=\b[Ss]tep)|(?<=\b[Ii]ter))"
    rf"(?P<value>[1-9]\d{{0,2}}(?:,\d{{3}}){{1,5}}(?:\.\d{{1,20}})?|(?<![\d,])\d{{1,9}},\d{{1,20}}(?![,.\d])|{NUMBER})"
    r"(?: {0,8}(?:/|of) {0,8}(?P<total>\d{1,3}(?:,\d{3}){1,5}|\d{1,18}))?"
    rf"(?P<unit> ?%|(?:{_UNIT})| (?:{_UNIT})(?! *[:=]| +-?\d)|(?<=\.\d)[a-z]{{1,3}}|(?<=\.\d\d)[a-z]{{1,3}}|[KMBhm])?"
    r"(?![A-Za-z\d_]|[.,-]\d|\.[a-z])"
)
_WORD = rf"(?:[^\W\d]|{UNDECODABLE})[\w/@.%+{UNDECODABLE}-]{{0,60}}(?:'s)?(?: ?\([\w/%@(). -]{{1,16}}\))?"
_NAME = re.compile(
    rf"(?P<name>{_WORD}(?: {_WORD}){{0,3}})[\"'\]]?(?P<mark> {{0,12}}(?:[=:：]|->) {{0,12}}|\s{{0,12}})"  # noqa: RUF001
    r"[\"'\[(#]{0,2}\s{0,12}$"
)
_VERB_AT_THE_END = re.compile(r"(?: so far)? (?:is|was|equals):? {1,3}$")
_FILLERS = re.compile(r"^(?:(?:INFO|DEBUG|WARNING|with|and|at|the|a|of|for|on|is|in|after|to|from|was)(?: |$))+")
_MESSAGE = re.compile(r"(?i)\b(sav(e|ed|ing)|best|load(ed|ing)|resum\w+|restor\w+|improv\w+|early|stop\w*)\b")
_PROCESS_WORDS = frozenset({"rank", "gpu", "worker", "process", "proc", "node"})
_SHORT_FORMS = {"ep": "epoch", "e": "epoch", "epch": "epoch"}
_NOT_A_COUNT = frozenset({"max", "warmup", "per", "every", "last", "avg", "mean", "average", "min"})
_LOG_LEVELS = frozenset({"info", "debug", "warning", "root", "main"})
_OPENS_A_TAIL = re.compile(r"[(\[|,-] *[A-Za-z][^()]*$")
_DIGITS = re.compile(r"\d+")
_MOST_LAYOUTS, _LONGEST_GAP, _MOST_LISTED, _FEW_WORDS = 1000, 200, 20, 5


class Kind(Enum):
    """What a number is, as far as its name and its place say."""

    VALUE = auto()
    DURATION = auto()
    STEP = auto()
    EPOCH = auto()
    TRIAL = auto()
    RANK = auto()
    BAR = auto()
    """How far a progress bar is."""
    BRACKETED = auto()
    """It has no name, but is set off like a counter: `[500]`, `20/600`, or first in its line."""
    UNNAMED = auto()


class Field(NamedTuple):
    name: str
    kind: Kind
    mark: str = ""
    """Between the name and the number."""
    has_total: bool = False

    @property
    def counter(self) -> str:
        """The last word of a counter's name, in one spelling. Empty for any other number."""
        return _counter_word(self.name) if self.kind in (Kind.STEP, Kind.EPOCH) else ""


class Wording(NamedTuple):
    """A line's shape. Lines have the same whatever their numbers, their logger's prefix and their tail."""

    fields: tuple[Field, ...]
    split: str | None
    """The split that the words outside the names mention."""
    is_sentence: bool
    """Several words between its numbers name none of them."""
    is_message: bool
    """It tells of something that was done, such as saving the best model, or it lists settings."""


class Line(NamedTuple):
    wording: Wording
    tag: str
    """The word or two before its numbers, such as `Generator`."""
    is_terse: bool
    """It has few words besides its names, as a heading does."""
    values: Sequence[str]
    totals: Sequence[str]
    """The 100 of `7/100`, or an empty text."""


class _Layout(NamedTuple):
    words: tuple[Wording, str, bool]
    values: Callable[[str], Sequence[str]]
    totals: Callable[[str], Sequence[str]]
    digits_in_names: list[tuple[int, str]]
    """With their places in the line, because an outline does not tell `top1` from `top5`."""

    def has_the_names_of(self, text: str) -> bool:
        return all(text.startswith(digits, at) for at, digits in self.digits_in_names)


class LineParser:
    """A log's rows differ in little but their digits, so the numbers' places are kept for each outline."""

    def __init__(self) -> None:
        self._layouts: dict[bytes, _Layout] = {}

    def parse(self, text: str, outline: bytes) -> Line:
        layout = self._layouts.get(outline)
        if layout is None or (layout.digits_in_names and not layout.has_the_names_of(text)):
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[outline] = _layout(text)
        return Line(*layout.words, layout.values(text), layout.totals(text))


@lru_cache(maxsize=256)
def _counter_word(name: str) -> str:
    words = (_SHORT_FORMS.get(word, word) for word in reversed(hints.words(name)))
    word = next(word for word in words if hints.counter_rank(word) is not None)
    return word.removesuffix("es" if word == "batches" else "s")


def number_in(text: str) -> float:
    """A comma groups thousands before three digits, and is a decimal mark before any other number of them."""
    try:
        return float(text)
    except ValueError:
        if multiple := MULTIPLES.get(text[-1].upper()):  # lines that differ only in case share their layout
            return number_in(text[:-1]) * multiple
        return float(text.replace(",", "" if has_thousands(text) else "."))


def numbers_in(texts: Sequence[str]) -> list[float]:
    try:
        return list(map(float, texts))
    except ValueError:
        return list(map(number_in, texts))


def has_thousands(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text))


def is_ambiguous(text: str) -> bool:
    """As `1,234` is, for a loss."""
    return "," in text and "." not in text and has_thousands(text)


def _blanked(found: re.Match[str]) -> str:
    return "|" * len(found[0])


def _layout(line: str) -> _Layout:
    plain = _WRAPPER_CALL.sub(lambda found: " " * len(found[0]), line)
    if "it" in plain and (bar_before := _ROW_AFTER_A_BAR.match(plain)):
        plain = _blanked(bar_before) + plain[bar_before.end() :]
    bar = _BAR.search(plain) if "%|" in plain else None
    plain = _NOT_NUMBERS.sub(_blanked, plain)
    found = list(_cells(plain) if NAME_ENDS in plain else _VALUE.finditer(plain))
    starts, ends = [0, *(one.end() for one in found)], [*(one.start() for one in found), len(plain)]
    gaps = tuple(plain[start:end][-_LONGEST_GAP:] for start, end in zip(starts, ends, strict=True))
    marks = tuple((bool(one["total"]), (one["unit"] or "").strip()) for one in found)
    at_the_bar = next((at for at, one in enumerate(found) if bar and one.start() >= bar.end()), None)
    words = _words((_DIGITS.sub(_digits_of_a_name, gaps[0]), *gaps[1:]), marks, at_the_bar)
    del found[len(words[0].fields) :]
    named = (at for at, field in enumerate(words[0].fields) if _DIGITS.search(field.name))
    digits = [(one.start(), one[0]) for at in named for one in _DIGITS.finditer(plain, starts[at], ends[at])]
    is_multiple = [one["unit"] in MULTIPLES and not one["total"] for one in found]
    spans = [slice(one.start("value"), one.end("value") + more) for one, more in zip(found, is_multiple, strict=True)]
    return _Layout(words, _cutter(spans), _cutter([slice(*one.span("total")) for one in found]), digits)


def _cutter(spans: list[slice]) -> Callable[[str], Sequence[str]]:
    """`itemgetter` is the quickest, but gives a tuple only of two or more."""
    return itemgetter(*spans) if len(spans) > 1 else partial(_cut, spans)


def _cut(spans: list[slice], text: str) -> list[str]:
    return [text[span] for span in spans]


def _digits_of_a_name(found: re.Match[str]) -> str:
    """Only those near the first number are kept. A logger's prefix would make each line a miss in `_words`' cache."""
    return found[0] if len(found.string) - found.end() < 20 else "0"


def _cells(line: str) -> Iterator[re.Match[str]]:
    for cell in re.finditer(f"{NAME_ENDS}([^{CELL_ENDS}]*)", line):
        if found := _VALUE.fullmatch(line, *cell.span(1)):
            yield found


@lru_cache(maxsize=256)
def _words(
    gaps: tuple[str, ...], marks: tuple[tuple[bool, str], ...], at_the_bar: int | None
) -> tuple[Wording, str, bool]:
    """`gaps` are the texts before, between and after a line's numbers. `marks`: each one's total and unit."""
    fields: list[Field] = []
    prose: list[list[str]] = []
    for at, (has_total, unit) in enumerate(marks):
        name, mark, rest = _name_before(gaps[at])
        if at == at_the_bar:
            name, rest, kind = "", gaps[at], Kind.BAR
        else:
            name, rest, kind = _kind_of(name, mark, rest)
        if has_total and name.lower() in hints.SPLITS:  # `val 6/54`
            name, rest = "", f"{rest} {name}"
        if not name and kind is not Kind.BAR:
            name, kind = _by_its_place(gaps[at], has_total, unit, fields)
        is_timed = kind in (Kind.VALUE, Kind.UNNAMED) and re.fullmatch(f"{_DURATION}|h|m", unit)
        fields.append(Field(name, Kind.DURATION if is_timed else kind, mark, has_total))
        prose.append(_plain_words(rest))
    if len(fields) > 2 and fields[-1].kind is Kind.VALUE and fields[-1].has_total and _OPENS_A_TAIL.search(gaps[-2]):
        del fields[-1], prose[-1]  # as in `(patience 2/5)`
    head, between, tail = prose[0] if prose else [], [word for words in prose[1:] for word in words], gaps[-1]
    _name_the_last_by_its_sentence(fields, [*head, *between])
    said = " ".join([*head, *between])
    has_values = any(field.kind is Kind.VALUE for field in fields)
    wording = Wording(
        tuple(fields),
        hints.split_in(said),
        is_sentence=len(between) > 2 + len(fields) // 4,
        is_message=bool(_MESSAGE.search(said if has_values else f"{said} {tail}")) or _are_settings(fields),
    )
    return wording, " ".join([*head, *between][-2:]), len(head) + len(between) + len(_plain_words(tail)) <= _FEW_WORDS


def _are_settings(fields: list[Field]) -> bool:
    """As `batch_size=16, epoch=5, lr=0.01` are. A row begins with its counter, or has a measure."""
    names = [field.name for field in fields]
    has_a_measure = any(hints.is_measure(name) and not hints.is_hyperparameter(name) for name in names)
    return sum(map(hints.is_hyperparameter, names)) > 1 and not has_a_measure and fields[0].kind is Kind.VALUE


def _plain_words(text: str) -> list[str]:
    """Without paths, a logger's level, and what is only punctuation."""
    words = (word.strip("[](){}<>:;,.|-=*#'\"!") for word in text.split() if not re.search(r"\w[/.]\w", word))
    return [word for word in words if word[:1].isalpha() and word.lower() not in _LOG_LEVELS]


def _name_before(gap: str) -> tuple[str, str, str]:
    """The name, the mark after it, and the text before it."""
    if gap.endswith(NAME_ENDS):
        return gap[:-1].rpartition(CELL_ENDS)[2], NAME_ENDS, ""
    gap, has_a_verb = _VERB_AT_THE_END.subn(": ", gap)
    found = _NAME.search(gap)
    if not found:
        return "", "", gap
    name, start = found["name"].rstrip("."), found.start()
    name = _FILLERS.sub("", name.rpartition(". ")[2])
    return name, VERB if has_a_verb else found["mark"].strip(), gap[: start + found["name"].rfind(name)]


def _kind_of(name: str, mark: str, rest: str) -> tuple[str, str, Kind]:
    """A counter's name is only its last word or two. The others go back to `rest`."""
    parts, words = name.split(" "), hints.words(name)
    for length in (3, 2, 1):
        own = " ".join(parts[-length:])
        rank = hints.counter_rank(_SHORT_FORMS.get(own.lower(), own))
        # `loss at step 5` has a counter. `loss per step 0.5` and `steps/epoch 50` have none.
        is_a_rate = "s/" in own and not hints.has(own, hints.LOGS)
        is_a_count = _NOT_A_COUNT.isdisjoint(words) or not {"at", "after"}.isdisjoint(words)
        if rank is not None and is_a_count and not is_a_rate:
            return own, f"{rest} {name.removesuffix(own)}", Kind.EPOCH if rank == hints.COARSEST else Kind.STEP
    if words and words[-1] in hints.TRIALS and not hints.is_measure(name):
        return parts[-1], f"{rest} {name.removesuffix(parts[-1])}", Kind.TRIAL
    if words and words[-1] in _PROCESS_WORDS and len(words) < 3 and not hints.split_in(name) and "mean" not in words:
        return name, rest, Kind.RANK
    is_a_name = mark or len(parts) == 1 or hints.is_measure(parts[-1]) or (len(parts) == 2 and hints.is_measure(name))
    return (name, rest, Kind.VALUE) if name and is_a_name else ("", f"{rest} {name}", Kind.UNNAMED)


def _by_its_place(gap: str, has_total: bool, unit: str, before: list[Field]) -> tuple[str, Kind]:
    last = before[-1] if before else None
    if last and last.kind is Kind.VALUE and last.has_total and unit == "%" and gap.strip() == "(":
        return last.name, Kind.VALUE  # `Accuracy: 9865/10000 (99%)`
    if last and last.kind is Kind.VALUE and not last.has_total and re.fullmatch(r"\)?,? +", gap):
        name, _, position = last.name.rpartition("[")
        if not name or int(position[:-1]) < _MOST_LISTED:  # the next of a list
            return f"{name or last.name}[{int(position[:-1]) + 1 if name else 1}]", Kind.VALUE
    follows_one = last and last.kind is Kind.BRACKETED and re.fullmatch(r", *", gap)
    is_set_off = has_total or follows_one or re.search(r"[\[(#] *$", gap) or (not before and not gap.strip("| \t"))
    return "", Kind.BRACKETED if is_set_off and not unit else Kind.UNNAMED


def _name_the_last_by_its_sentence(fields: list[Field], prose: list[str]) -> None:
    """`Validation loss after epoch 3: 0.5` has its name before its counter."""
    if len(fields) > 1 and fields[-1].kind is Kind.UNNAMED and fields[-2].kind in (Kind.STEP, Kind.EPOCH):
        words = [word for word in prose if hints.is_measure(word) or hints.split_in(word)]
        if words and hints.is_measure(words[-1]):
            fields[-1] = fields[-1]._replace(name=" ".join(words[-2:]), kind=Kind.VALUE)
