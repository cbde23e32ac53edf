"""Reads settings that a script has printed: `name = value` lines, a Markdown table, or the repr of its arguments."""

from __future__ import annotations

import ast
import contextlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

from bridge.errors import FormatError
from bridge.parsing import jsons

_LONGEST_LITERAL = 100_000
_ASSIGNMENT = re.compile(r"[-*\s]*\**([A-Za-z_][\w./ -]{0,80}?)\**\s*[:=]\s*(.*?)(?:\s+\[default: .*\])?\s*")
_TABLE_ROW = re.compile(r"\s*\|\s*([^|]+?)\s*\|\s*(.*?)\s*\|\s*")
_TABLE_RULE = re.compile(r"\s*\|?[\s:-]+\|[\s:-]+\|?\s*")
_SECTION = re.compile(r"\s*\[([\w. -]+)\]\s*")
_OBJECT_REPR = re.compile(r"(?<=[=: ])<([\w.]{1,100})[^<>\n]{0,200}>")
_OPTION = re.compile(r"(?:--|\+{0,2})(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?")
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def literal(text: str) -> Any:
    """What `str` or `repr` made the text from, where that is plain data. Nothing is run."""
    with contextlib.suppress(*_PARSE_ERRORS):
        value = ast.literal_eval(_expression(text))
        # `1_000`, `0x10` and `1,2` are likelier a name than a number or a pair.
        if not isinstance(value, int | tuple | bytes | complex) or str(value) == text or text.startswith("("):
            return text if value is ... else value
    return {"true": True, "false": False, "null": None}.get(text, text)


def _expression(text: str) -> ast.expr:
    if len(text) > _LONGEST_LITERAL:
        raise ValueError
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a Windows path's backslashes
        return ast.parse(text.strip(), mode="eval").body


def settings_in(text: str) -> dict[Any, Any]:
    """Empty where the text is none of the known shapes."""
    text = text.strip().strip("`").removeprefix("json").strip()
    with contextlib.suppress(FormatError):
        if isinstance(document := jsons.parse(text), dict):
            return document
    return _printed_object(text) or markdown_table(text) or _assignment_lines(text)


def _printed_object(text: str) -> dict[Any, Any]:
    """A dict, or a call such as `Namespace(lr=0.1, device=device(type='cpu'))`."""
    pairs: list[tuple[Any, ast.expr]] = []
    with contextlib.suppress(*_PARSE_ERRORS):
        match _expression(text):
            case ast.Call(keywords=keywords):
                pairs = [(keyword.arg, keyword.value) for keyword in keywords]
            case ast.Dict(keys=keys, values=values):
                pairs = [(str(ast.literal_eval(key)), value) for key, value in zip(keys, values, strict=True) if key]
        return {name: literal(ast.unparse(value)) for name, value in pairs if name}
    return {}


def printed_value(text: str) -> Any:
    """Like `literal`, but a call with keywords becomes a dict, at any depth. None where the text is no expression."""
    with contextlib.suppress(*_PARSE_ERRORS):
        return _data(_expression(_OBJECT_REPR.sub(r"'<\1>'", text)))
    return None


def _data(node: ast.expr) -> Any:
    match node:
        case ast.Call(args=[], keywords=[_, *_] as keywords):
            return {keyword.arg: _data(keyword.value) for keyword in keywords if keyword.arg}
        case ast.Dict(keys=keys, values=values):
            return {str(_data(key)): _data(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return list(map(_data, elements))
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
    return literal(ast.unparse(node))


def arguments_in(words: Sequence[str]) -> dict[str, Any]:
    """Of a command line: `--lr 0.1`, `--lr=0.1`, `lr=0.1`, and `--amp` without a value."""
    found: dict[str, Any] = {}
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if (option := _OPTION.fullmatch(word)) and option["value"] is not None:
            found[option["name"]] = literal(option["value"])
        elif option and word.startswith("--"):
            found[option["name"]] = True if re.match(r"-[-A-Za-z]", following) else literal(following)
    return {name.replace("-", "_"): value for name, value in found.items()}


def markdown_table(text: str) -> dict[str, Any]:
    """The settings in a table of two columns, names and values. Empty for any other text."""
    lines = text.strip().splitlines()
    if len(lines) < 3 or not _TABLE_RULE.fullmatch(lines[1]):
        return {}
    return {row[1]: literal(row[2]) for row in map(_TABLE_ROW.fullmatch, lines[2:]) if row}


def markdown_cells(text: str) -> list[list[str]]:
    """The header and the rows of a text that is one table. Empty for any other text."""
    lines = [line.strip() for line in text.strip().splitlines()]
    if len(lines) < 3 or not re.fullmatch(r"[\s:|-]*\|[\s:|-]*", lines.pop(1)):
        return []
    rows = [[cell.strip() for cell in line.removeprefix("|").removesuffix("|").split("|")] for line in lines]
    return rows if {len(row) for row in rows} == {len(set(rows[0]))} else []


def _assignment_lines(text: str) -> dict[str, Any]:
    """Empty unless over two thirds of the lines with words are assignments. Sections and comments do not count."""
    found, section, other_lines = {}, "", 0
    for line in text.replace("<br>", "\n").splitlines():
        if heading := _SECTION.fullmatch(line):
            section = f"{heading[1]}."
        elif assignment := _ASSIGNMENT.fullmatch(line):
            name, value = assignment.groups()
            # A log names the same things again and again. In a section, the later value stands.
            other_lines += section + name in found and not section
            if value:
                found[section + name] = literal(re.sub(r"\s+[#;].*", "", value))
        else:
            other_lines += bool(re.match(r"\s*\w", line))
    return found if len(found) > 2 * other_lines else {}
