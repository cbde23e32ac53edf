"""Reads YAML, Python tags included, as data."""

from __future__ import annotations

import re
from typing import Any

import yaml

from bridge.errors import FormatError
from bridge.parsing import limits
from bridge.parsing.files import File
from bridge.parsing.inert import Inert
from bridge.parsing.text import END_PADDING, decode

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TextLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Unlike PyYAML's own, it accepts a list or a mapping as a key."""
        self.flatten_mapping(node)
        pairs = ((self.construct_object(key, deep), self.construct_object(value, deep)) for key, value in node.value)
        return {Inert("tuple", (key,)) if isinstance(key, list | dict) else key: value for key, value in pairs}


def _construct_inert(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    kind, _, name = tag.removeprefix("tag:yaml.org,2002:python/").partition(":")
    if isinstance(node, yaml.ScalarNode):
        return Inert(name) if name and not node.value else node.value
    if isinstance(node, yaml.SequenceNode):
        elements = loader.construct_sequence(node)
        return Inert(name, (), elements=elements) if not name else Inert(name, tuple(elements))
    assert isinstance(node, yaml.MappingNode)
    content = loader.construct_mapping(node)
    if kind not in ("object/apply", "object/new"):
        return Inert(name, (), content) if name else content
    # The collections are filled in later, so they are kept and not copied.
    args, entries, elements = (content.get(part) for part in ("args", "dictitems", "listitems"))
    return Inert(
        name,
        (args,) if args is not None else (),
        content.get("state"),
        entries if isinstance(entries, dict) else {},
        elements if isinstance(elements, list) else [],
    )


_Loader.add_multi_constructor("", _construct_inert)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
# YAML 1.2 and the frameworks read 1e-4 as a number; PyYAML's YAML 1.1 does not.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def load(file: File, as_text: bool = False) -> Any:
    """With `as_text`, no value is taken for a number, a boolean or null."""
    text = decode(file.read(limits.YAML_BYTES)).rstrip(END_PADDING)
    try:
        _check_size(text)
        return next(yaml.load_all(text, _TextLoader if as_text else _Loader), None)
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        raise FormatError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
        raise FormatError("not valid YAML (a value does not fit its tag)") from None


def load_mapping(file: File, as_text: bool = False) -> dict[Any, Any]:
    document = load(file, as_text)
    if isinstance(document, Inert):
        return _pairs(document) | document.fields
    if not isinstance(document, dict):
        raise FormatError("expected YAML with keys and values at the top")
    return document


def _pairs(document: Inert) -> dict[Any, Any]:
    """An `OrderedDict` is dumped as a call with a list of pairs."""
    pairs = document.args[0] if document.args and isinstance(document.args[0], list) else []
    return {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}


def _check_size(text: str) -> None:
    """Counts values with aliases expanded, before building any: the C loader recurses, and merge keys copy."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            limits.check(len(open_nodes), limits.NESTING, "nesting")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        limits.check(total, limits.VALUES, "values, with shared nodes expanded")
