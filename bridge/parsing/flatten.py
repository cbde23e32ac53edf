"""Turns nested settings into dotted params."""

from __future__ import annotations

import posixpath
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.model import Param
from bridge.parsing import limits
from bridge.parsing.inert import Inert

_PLAIN = (str, int, float, bool, type(None))
_SEQUENCES = {"list", "tuple", "Size", "deque", ""}
_SETS = {"set", "frozenset"}
_MAPPINGS = {"dict", "OrderedDict", "defaultdict", "AttributeDict", "Namespace", "SimpleNamespace", "EasyDict"}


def flatten(tree: Any, prefix: str = "") -> dict[str, Param]:
    """A list of plain values stays one param; other lists are numbered. An object's class is its `_target_`."""
    flattener = _Flattener()
    flattener.add(prefix, tree, 0)
    flattener.params.pop("", None)
    return flattener.params


def numpy_values(dtype: Any, data: Any) -> NDArray[Any] | None:
    """From the type and the bytes with which NumPy pickles numbers. None for any but plain ones."""
    if isinstance(data, Inert) and data.args and isinstance(data.args[0], str):  # how an old pickle spells bytes
        data = data.args[0]
    data = data.encode("latin-1", errors="replace") if isinstance(data, str) else data
    code = dtype.args[0] if isinstance(dtype, Inert) and dtype.args else None
    code = code[0] if isinstance(code, list) and code else code  # YAML keeps the arguments in a list
    if not isinstance(code, str) or not re.fullmatch("f[248]|[iu][1248]|b1", code):
        return None
    state = dtype.state.elements if isinstance(dtype.state, Inert) else dtype.state
    order = ">" if isinstance(state, list | tuple) and ">" in state else "<"
    is_whole = isinstance(data, bytes | bytearray) and len(data) % int(code[1]) == 0
    return np.frombuffer(data, order + code) if is_whole else None


def _numpy_scalar(dtype: Any, data: Any) -> Param:
    values = numpy_values(dtype, data)
    if values is None or len(values) != 1:
        return None
    return float(str(values[0])) if values.dtype.kind == "f" else values[0].item()  # a float32's 0.001 stays 0.001


class _Flattener:
    def __init__(self) -> None:
        self.params: dict[str, Param] = {}
        self.values_seen = 0
        self.characters = 0
        self.ancestors: set[int] = set()
        """The ids of the values that the current one lies within."""

    def add(self, path: str, value: Any, depth: int) -> None:
        if id(value) in self.ancestors:
            self.put(path, "<cycle>")
            return
        self.ancestors.add(identity := id(value))
        value = self.plain(value, depth)
        if isinstance(value, list):
            value = [self.plain(element, depth + 1) for element in value]
            if not all(isinstance(element, _PLAIN) for element in value):
                value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            for key, child in value.items():
                name = self.text(key, depth)
                self.add(f"{path}.{name}" if path else name, child, depth + 1)
        else:
            self.put(path, "{}" if isinstance(value, dict) else value)
        self.ancestors.discard(identity)

    def put(self, path: str, value: Param) -> None:
        while path in self.params and self.params[path] != value:  # "a.b" beside {"a": {"b": ...}}
            path += "_"
        self.params[path] = value
        self.count_text(len(path))
        limits.check(len(self.params), limits.PARAMS, "flattened params")

    def count_text(self, length: int) -> None:
        self.characters += length
        limits.check(self.characters, limits.PARAM_TEXT_BYTES, "the flattened params' size")

    def text(self, value: Any, depth: int) -> str:
        value = self.plain(value, depth + 1)
        if isinstance(value, list):
            return ",".join(self.text(element, depth + 1) for element in value)
        return "<object>" if isinstance(value, dict) else str(value)

    def plain(self, value: Any, depth: int) -> Any:
        """One level of a value, as a scalar, a list or a dict."""
        self.values_seen += 1
        limits.check(depth, limits.NESTING, "nesting")
        limits.check(self.values_seen, limits.VALUES, "values, with shared nodes expanded")
        if isinstance(value, str):
            self.count_text(len(value))
        if isinstance(value, int) and value.bit_length() > 1024:
            return f"<an integer of {value.bit_length()} bits>"
        if isinstance(value, (*_PLAIN, list, dict)):
            return value
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(self.text(element, depth) for element in value)
        if isinstance(value, bytes | bytearray):
            return f"<{len(value)} bytes>"
        return self.plain_of_inert(value, depth) if isinstance(value, Inert) else str(value)

    def plain_of_inert(self, value: Inert, depth: int) -> Any:
        kind, fields = value.short_name, value.fields
        if value.args is None and not fields:
            return value.name
        args = list(value.args or ())
        if len(args) == 1 and isinstance(args[0], list | tuple):
            args = list(args[0])
        if kind in _SEQUENCES:
            return args + value.elements
        if kind in _SETS:
            return sorted(self.text(element, depth) for element in args + value.elements)
        if kind in _MAPPINGS:
            pairs = [pair for pair in args if isinstance(pair, list | tuple) and len(pair) == 2]
            return {self.text(key, depth): child for key, child in pairs} | fields
        if value.name.startswith(("numpy.", "torch._utils.", "pandas.")):
            number = _numpy_scalar(*args) if kind == "scalar" and len(args) == 2 else None
            return f"<{value.name.partition('.')[0]} data>" if number is None else number
        if args and all(isinstance(arg, _PLAIN) for arg in args) and not fields:
            if kind.endswith("Path"):
                return posixpath.join(*(self.text(arg, depth) for arg in args))
            if kind == "device":
                return ":".join(self.text(arg, depth) for arg in args)
            if len(args) == 1:  # an enum member arrives as a call with its value
                return self.plain(args[0], depth + 1)
        return {"_target_": value.name} | dict(enumerate(args + value.elements)) | fields
