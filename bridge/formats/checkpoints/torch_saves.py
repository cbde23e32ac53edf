"""The tensors in what `torch.save` wrote, by the calls that would rebuild them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bridge.formats.checkpoints.arrays import dtype_name, shape_of, size_in_bytes
from bridge.model import Array
from bridge.model.sharding import Kind
from bridge.parsing import limits
from bridge.parsing.inert import Inert, fields_of

_STORAGES = {"Byte": "uint8", "Char": "int8", "Short": "int16"}


def size_of(value: Any) -> tuple[int, ...]:
    """A `torch.Size` arrives as a call with a tuple."""
    return shape_of(value.args[0] if isinstance(value, Inert) and value.args else value)


def arrays_in(tree: Any, prefix: str = "", kind: Kind | None = None) -> list[Array]:
    """A tensor that has two names, as a tied weight does, is there once."""
    arrays: dict[str, Array] = {}
    for name, (storage, offset, size, *rest) in _tensors(tree, prefix, set(), 0):
        _, storage_type, key, *_ = storage.elements[0]
        shape, dtype = size_of(size), _dtype(storage_type, rest)
        array = Array(name=name, shape=shape, dtype=dtype, bytes=size_in_bytes(shape, dtype), kind=kind)
        place = key if isinstance(key, str) else name, offset if isinstance(offset, int) else 0
        arrays.setdefault(f"{place} {shape}", array)
    return list(arrays.values())


def _tensors(value: Any, name: str, seen: set[int], depth: int) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each tensor's name, and the arguments that rebuild it. `seen` keeps shared nodes from being walked again."""
    if not isinstance(value, Inert | dict | list | tuple) or id(value) in seen:
        return
    seen.add(id(value))
    limits.check(depth, limits.NESTING, "nesting")
    if isinstance(value, Inert) and value.short_name.startswith("_rebuild_parameter") and value.args:
        yield from _tensors(value.args[0], name, seen, depth + 1)
    elif isinstance(value, Inert) and value.short_name == "_rebuild_from_type_v2":  # it has attributes of its own
        match value.args:
            case (Inert(name=call), _, tuple(arguments), _):
                yield from _tensors(Inert(call, arguments), name, set(), depth + 1)
    elif isinstance(value, Inert) and value.short_name.startswith("_rebuild_tensor"):
        if value.args and len(value.args) > 2 and _is_storage(value.args[0]):
            yield name, value.args
    else:
        for key, child in enumerate(value) if isinstance(value, list | tuple) else fields_of(value).items():
            if isinstance(key, str | int):
                yield from _tensors(child, f"{name}.{key}" if name else str(key), seen, depth + 1)


def _is_storage(value: Any) -> bool:
    described = value.elements[0] if isinstance(value, Inert) and value.elements else None
    return isinstance(described, tuple) and len(described) > 2


def _dtype(storage_type: Any, further_arguments: list[Any]) -> str | None:
    """The newer dtypes have no storage class, and come as an argument."""
    bare_names = (one.name for one in further_arguments if isinstance(one, Inert) and one.args is None)
    if given := next(bare_names, None):
        return dtype_name(given)
    kind = storage_type.short_name.removesuffix("Storage") if isinstance(storage_type, Inert) else None
    return kind and (_STORAGES.get(kind) or dtype_name(kind.lower()))
