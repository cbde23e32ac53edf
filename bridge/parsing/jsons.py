"""JSON as Python writes it, and as people paste it."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import from_json

from bridge.errors import CutShortError, FormatError
from bridge.parsing import limits
from bridge.parsing.files import File
from bridge.parsing.text import END_PADDING, decode

# The document starts a line, maybe inside a table cell, after at most a few lines of title.
_START = re.compile(r'(?:[^\n]*\n){0,5}?[\s|`]*(?=\{\s*["}]|\[\s*[{\]])')
# Python writes half a surrogate pair for a file name that is not UTF-8, which strict JSON forbids.
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")
PADDING = f" \t\r\n{END_PADDING}\ufeff"
CLOSING = f"{PADDING}|`"
"""What may follow a document: padding, a table's bar or a code fence."""


def parse(text: str) -> Any:
    """Bare NaN and Infinity are numbers."""
    if "\\ud" in text:
        text = _ESCAPES.sub(lambda escape: escape[1] or r"\ufffd", text)
    try:
        return from_json(text, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        problem = str(error)
    if problem.startswith("EOF"):
        raise CutShortError("the JSON is cut short")
    if problem.startswith("recursion limit"):
        raise FormatError(limits.past(limits.NESTING, "nesting"))
    raise FormatError(f"not valid JSON ({problem})")


def beginning(text: str) -> Any:
    """As much of a document as its first part shows; None where that is no JSON."""
    try:
        return from_json(text, allow_inf_nan=True, allow_partial=True)
    except ValueError:
        return None


def unwrapped(text: str) -> str:
    """Drops a title above the document, and table bars or a code fence around it."""
    start = start_of(text)
    return text if start is None else text[start:].rstrip(CLOSING)


def start_of(text: str) -> int | None:
    """Where the document begins, after any title. None where there is none."""
    before = _START.match(text, 0, limits.HEAD_BYTES)
    return before and before.end()


def holds_objects(text: str) -> bool:
    """Whether it starts like an object or a list of objects. A bracketed time at the start of a line does not."""
    return bool(re.match(r"\s*(\{|\[\s*([{\]]|\Z))", text))


def load(file: File, limit: int = limits.SETTINGS_BYTES) -> Any:
    return parse(unwrapped(decode(file.read(limit))))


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
