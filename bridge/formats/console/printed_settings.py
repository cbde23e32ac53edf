"""Finds the settings among the lines that a job prints before its first row. Nothing is run."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from bridge.errors import FormatError
from bridge.model import Param
from bridge.parsing import hints
from bridge.parsing.assignments import literal, printed_value
from bridge.parsing.console_text import label_and_text, without_logger
from bridge.parsing.flatten import flatten

_ASSIGNMENT = re.compile(
    r"( *)(?:[-*] |--)?([A-Za-z_][\w./-]{0,60}(?: [A-Za-z_]{1,20}){0,3}) *(?:[:=]|\.{3,}) *(.*?),?"
)
_OPENING = re.compile(r"(?:\b[A-Z]\w*(?:\(|(?= \{))|\{)")
_PAIR = re.compile(r"([A-Za-z_][\w.]{0,60}) ?[:=] ?([^\s,|;]{1,200})")
_MOST_LINES_OF_A_VALUE, _FEWEST_ASSIGNMENTS, _MOST_OBJECTS = 3000, 3, 200


def settings_in(lines: list[str]) -> dict[str, Param]:
    """A dict, an object such as `Namespace(...)`, or a block of assignments counts if it has a hyperparameter."""
    by_label: dict[str, list[str]] = {}
    for label, text in map(label_and_text, lines):
        by_label.setdefault(label, []).append(without_logger(text.rstrip()))
    found: dict[str, Param] = {}
    for block in (block for own in by_label.values() for block in _blocks(own)):
        with contextlib.suppress(FormatError):
            params = flatten(block)
            if _are_settings(params):
                found = params | found
    return found


def _are_settings(params: dict[str, Param]) -> bool:
    names = [key.rpartition(".")[2] for key, value in params.items() if type(value) in (int, float)]
    return len(params) > 1 and any(map(hints.is_hyperparameter, names)) and not _is_a_row(params)


def _is_a_row(params: dict[str, Param]) -> bool:
    has_a_loss = any(type(value) is float and hints.words(key)[-1:] == ("loss",) for key, value in params.items())
    return has_a_loss and len(params) < 20


def _blocks(lines: list[str]) -> Iterator[dict[Any, Any]]:
    assigned: dict[str, Any] = {}
    sections: list[tuple[int, str]] = []
    at, objects_left = 0, _MOST_OBJECTS
    while at < len(lines):
        line, assignment = lines[at], _ASSIGNMENT.fullmatch(lines[at])
        start = _start_of_object(line, assignment)
        value, used = _object_at(lines, at, start) if start is not None and objects_left > 0 else (None, 1)
        objects_left -= used > 1 or (start is not None and value is None)
        at += used
        if isinstance(value, dict) and not (assignment and "=" in line[:start] and start == assignment.start(3)):
            yield value
        elif len(pairs := _PAIR.findall(line)) > 2 and value is None and "(" not in line:
            yield {name: literal(text) for name, text in pairs}
        elif assignment:
            indent, name, text = assignment.groups()
            sections = [one for one in sections if one[0] < len(indent)]
            if text:
                key = ".".join([*(section for _, section in sections if not hints.has(section, hints.SETTINGS)), name])
                assigned.setdefault(key, literal(text) if value is None else value)
            else:
                sections.append((len(indent), name))
            continue
        elif not line.strip():
            continue
        if len(assigned) >= _FEWEST_ASSIGNMENTS:
            yield assigned
        assigned, sections = {}, []
    if len(assigned) >= _FEWEST_ASSIGNMENTS:
        yield assigned


def _start_of_object(line: str, assignment: re.Match[str] | None) -> int | None:
    """A model's layers are printed like calls too, but behind their names in brackets."""
    if assignment and re.match(r"[\[({]|\w+\(", assignment[3]):
        return assignment.start(3)
    opening = None if line.lstrip().startswith("(") else _OPENING.search(line)
    return opening.start() if opening and not opening[0].endswith("Config") else None


def _object_at(lines: list[str], at: int, start: int) -> tuple[Any, int]:
    """What begins there and ends with its brackets, and how many lines it takes. None and 1 for no plain data."""
    parts, depth = [], 0
    for line in [lines[at][start:], *lines[at + 1 : at + _MOST_LINES_OF_A_VALUE]]:
        parts.append(line)
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if depth <= 0:
            value = printed_value("\n".join(parts))
            return (None, 1) if value is None else (value, len(parts))
    return None, 1
