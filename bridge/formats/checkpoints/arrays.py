"""The shapes, dtypes and sizes of arrays, which each checkpoint format spells in its own way."""

from __future__ import annotations

import math
import re
from typing import Any

from bridge.errors import FormatError
from bridge.model import Array

_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def sized_array(name: str, shape: tuple[int, ...], dtype: str | None) -> Array:
    return Array(name=name, shape=shape, dtype=dtype, bytes=size_in_bytes(shape, dtype))


def shape_of(sizes: Any) -> tuple[int, ...]:
    if isinstance(sizes, (list, tuple)) and len(sizes) <= 64:
        for size in sizes:
            if type(size) is not int or not 0 <= size < 2**63:
                break
        else:
            return tuple(sizes)
    raise FormatError("a shape is not a list of sizes")


def dtype_name(spelling: str) -> str:
    """`float32` for `<f4`, `F32` and `torch.float32`."""
    name = spelling.removeprefix("torch.")
    if match := re.fullmatch(r"[<>|=]([fiuc])(\d{1,2})", name):
        return f"{_NUMPY_KINDS[match[1]]}{int(match[2]) * 8}"
    if match := re.fullmatch(r"(BF|F|I|U|C)(\d{1,3}\w*)", name):
        return _SAFETENSORS_KINDS[match[1]] + match[2].lower()
    return "bool" if name in ("|b1", "BOOL") else _DTYPE_ALIASES.get(name, name)


def size_in_bytes(shape: tuple[int, ...], dtype: str | None) -> int | None:
    match = re.fullmatch(r"(?:b?float|u?int|complex)(\d{1,3})(_\w+)?", "int8" if dtype == "bool" else dtype or "")
    return math.prod(shape) * max(int(match[1]) // 8, 1) if match else None
