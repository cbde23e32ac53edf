"""JSON and JSON Lines as Python writes them, and as people paste them."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic_core import from_json

from bridge.errors import CutShortError, FormatError
from bridge.parsing import limits
from bridge.parsing.files import File
from bridge.parsing.text import decode

# The document starts a line, maybe inside a table cell, after at most a few lines of title.
_START = re.compile(r'(?:[^\n]*\n){0,5}?[\s|`]*(?=\{\s*["}]|\[\s*[{\]])')


def parse(text: str | bytes) -> Any:
    """Bare NaN and Infinity are numbers."""
    try:
        return from_json(text, allow_inf_nan=True, cache_strings="keys")
    except (ValueError, TypeError) as error:
        problem = str(error)
    if problem.startswith("EOF"):
        raise CutShortError("the JSON is cut short")
    if problem.startswith("recursion limit"):
        limits.check(limits.NESTING + 1, limits.NESTING, "nesting")
    try:
        return json.loads(text)  # takes what Python writes and the strict parser refuses, such as a lone surrogate
    except (ValueError, RecursionError):
        raise FormatError(f"not valid JSON ({problem})") from None


def unwrapped(text: str) -> str:
    """Drops a title above the document, and table bars or a code fence around it."""
    start = _START.match(text, 0, limits.HEAD_BYTES)
    return text[start.end() :].rstrip(" \t\r\n|`") if start else text


def load(file: File, limit: int = limits.SETTINGS_BYTES) -> Any:
    data = file.read(limit)
    if data[:1] in (b"{", b"["):
        try:
            return parse(data)
        except FormatError:
            pass  # it may be in another encoding, or wrapped
    return parse(unwrapped(decode(data)))


def load_object(file: File, limit: int = limits.SETTINGS_BYTES) -> dict[str, Any]:
    document = load(file, limit)
    if not isinstance(document, dict):
        raise FormatError(f"expected a JSON object, found {describe(document)}")
    return document


def describe(value: Any) -> str:
    kinds = {dict: "an object", list: "a list", str: "a string", type(None): "null", bool: "a boolean"}
    return kinds.get(type(value), "a number")


def head(file: File) -> str:
    """The start of the document, for telling a format by its content."""
    return unwrapped(decode(file.head()))


def rows(text: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The objects of a JSON list or of JSON Lines, and warnings about lines that were left out."""
    text = unwrapped(text)
    if text.lstrip().startswith("["):
        return [row for row in parse(text) if isinstance(row, dict)], []
    lines = re.split(r"\r\n?|\n", text) if "\r" in text else text.split("\n")
    found: list[dict[str, Any]] = []
    damaged = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = parse(line.strip("\0\ufeff, \t"))
        except CutShortError:
            if number == len(lines) and found:
                break  # the writer is in the middle of its last line
            if len(lines) == 1:
                raise
            row = None
        except FormatError:
            row = None
        if isinstance(row, dict):
            found.append(row)
        else:
            damaged.append(number)
    if not found:
        raise FormatError("expected one JSON object on each line")
    return found, [f"left out {len(damaged)} damaged line(s), the first at line {damaged[0]}"] if damaged else []
