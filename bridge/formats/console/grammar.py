"""How a framework's file declares the lines that it prints."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from bridge.formats.console.draft import RowReader
from bridge.formats.console.transcript import Transcript

Found = re.Match[str]
Action = TypeVar("Action", bound=Callable[[Any, Found], None])

WHOLE = r"\d{1,15}"
NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf))"
NUMBER_ENDS = r"(?![\w.]|,\d|-\d)"
"""Goes after NUMBER, to refuse one whose last digits another process's line has overwritten."""
WITH_COMMAS = r"\d{1,3}(?:,\d{3}){1,6}|\d{1,18}"


@dataclass(frozen=True)
class Rule:
    cues: tuple[bytes, ...]
    pattern: re.Pattern[str]
    closed: bool


def rule(cues: str | tuple[str, ...], pattern: str, closed: bool = False) -> Callable[[Action], Action]:
    """Marks a method to be called for each line that has the pattern. The launcher's labels are removed first.

    For speed, the pattern is tried only on lines that contain one of `cues`, ignoring case and with 0 for any digit.
    `closed` says that the pattern ends in a mark of its own, so that it is safe to try on a line that was cut short.
    Bound every repetition in it, or a long line that almost fits takes too long.
    """

    def mark(action: Action) -> Action:
        words = (cues,) if isinstance(cues, str) else cues
        action.rule = Rule(tuple(word.lower().encode() for word in words), re.compile(pattern), closed)  # type: ignore[attr-defined]
        return action

    return mark


class Grammar(RowReader):
    """The `rule` methods for what one program prints. One is made for each file, so it may keep state."""

    def __init__(self, log: Transcript) -> None:
        self.log = log

    def rules(self) -> list[tuple[Rule, Callable[[Found], None]]]:
        names = (name for name, member in vars(type(self)).items() if hasattr(member, "rule"))
        return [(action.rule, action) for name in names for action in [getattr(self, name)]]


def without_commas(text: str) -> str:
    return text.replace(",", "")


def numbers(pairs: list[tuple[str, str]]) -> dict[str, float]:
    return {name: float(without_commas(text)) for name, text in pairs}


_NAMED_NUMBER = re.compile(rf" {{0,40}}([^|:]{{1,100}}): {{1,20}}({NUMBER})(?: [A-Za-z%/]{{1,10}})? {{0,40}}")


def between_bars(text: str) -> dict[str, float]:
    """From `name: value | name: value`."""
    return {field[1]: float(field[2]) for field in map(_NAMED_NUMBER.fullmatch, text.split("|")) if field}
