"""Works out what `sharding.html` shows of a model's layout."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from bridge.model import Array, Sharding
from bridge.support.words import counted, listed, size_text

_MOST_MODULES = 16
_MOST_SINGLE_DEVICES = 8
_KINDS = {True: "sharded", False: "replicated", None: "unplaced"}
_LABELS = {"bytes": "total", "bytes_per_device": "fullest device", "zero_stage": "ZeRO stage"}


@cache
def _template() -> Any:
    import jinja2  # most syncs make no page

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("bridge.pages", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters.update(size=size_text, counted=counted, listed=listed, shape=_shape)
    return pages.get_template("sharding.html")


def sharding_page(layouts: Sequence[tuple[str | None, Sharding]]) -> str:
    """Each layout may have a run's name."""
    return str(_template().render(layouts=[(name, _Layout(sharding)) for name, sharding in layouts]))


class _Share(NamedTuple):
    name: str
    arrays: int
    weight: int
    """Bytes where all are known, else arrays."""
    parts: dict[str, int]


class _Layout:
    MOST_DRAWN = 4096

    def __init__(self, sharding: Sharding) -> None:
        self.sharding, self.on_device = sharding, sharding.bytes_by_device
        self.sized = all(array.bytes is not None for array in sharding.arrays)
        self._largest_first = sorted(sharding.arrays, key=lambda array: -(array.bytes or 0))
        self.modules = _modules(self._largest_first)
        is_placed = any(array.sharded is not None for array in sharding.arrays)
        self.is_size_alone = bool(sharding.arrays) and not (is_placed or sharding.devices or sharding.strategy)
        """Most weights are saved without a word about devices, and nothing is amiss with that."""
        self.columns = {
            heading: text
            for heading, (field, text) in _COLUMNS.items()
            if any(getattr(array, field) is not None for array in sharding.arrays)
        }

    def figures(self) -> Iterator[tuple[str, str]]:
        shapes = [array.shape for array in self.sharding.arrays if array.shape is not None]
        if self.is_size_alone and len(shapes) == len(self.sharding.arrays):
            yield "values", f"{sum(map(math.prod, shapes)):,}"
        for key, value in self.sharding.tags().items():
            name = key.removeprefix("sharding.")
            text = value if isinstance(value, str) else size_text(value) if name.startswith("bytes") else f"{value:,}"
            yield _LABELS.get(name, name.removeprefix("arrays_").replace("_", " ")), text

    def mesh(self) -> tuple[list[tuple[str, int]], list[str]]:
        """The axes that split anything, and the devices. Those that only the settings give have no names."""
        sharding, axes = self.sharding, list(self.sharding.mesh.items())
        groups = {id(array.devices): array.devices for array in sharding.arrays}.values()
        devices = sharding.mesh_devices or list(
            self.on_device or dict.fromkeys(one for group in groups for one in group)
        )
        if not devices and sharding.devices and sharding.devices <= self.MOST_DRAWN:
            sizes = (
                (axis, getattr(sharding, f"{axis}_parallel")) for axis in ("pipeline", "data", "context", "tensor")
            )
            axes = [(axis, size) for axis, size in sizes if size and sharding.data_parallel]
            devices = [""] * sharding.devices
        return [(axis, size) for axis, size in axes if size > 1], devices

    def devices_by_size(self) -> list[list[str]]:
        """The fullest first. Of many devices, those of one size go together."""
        groups: dict[object, list[str]] = defaultdict(list)
        for device, size in self.on_device.items():
            groups[device if len(self.on_device) <= _MOST_SINGLE_DEVICES else size].append(device)
        return sorted(groups.values(), key=lambda devices: -self.on_device[devices[0]])

    def shares(self) -> list[_Share]:
        shown = dict(list(self.modules.items())[:_MOST_MODULES])
        if rest := [array for arrays in list(self.modules.values())[_MOST_MODULES:] for array in arrays]:
            shown[f"{len(self.modules) - _MOST_MODULES:,} other modules"] = rest
        shares = []
        for name, arrays in shown.items():
            parts: Counter[str] = Counter()
            for array in sorted(arrays, key=lambda array: not array.sharded):
                parts[_KINDS[array.sharded]] += (array.bytes or 0) if self.sized else 1
            shares.append(_Share(name, len(arrays), parts.total(), dict(parts)))
        return shares

    def replicated(self) -> list[Array]:
        return [one for one in self._largest_first if one.sharded is False and one.bytes and len(one.devices) > 1]


def _modules(arrays: list[Array]) -> dict[str, list[Array]]:
    """Groups by as long a prefix as keeps the list short, with all numbered layers as one. The largest come first."""
    paths = [re.sub(r"(?<![^._/])\d+(?![^._/])", "*", array.name).split(".") for array in arrays]
    depth = 1
    while depth < 8 and len({tuple(path[: min(depth + 1, max(len(path) - 1, 1))]) for path in paths}) <= _MOST_MODULES:
        depth += 1
    modules = defaultdict(list)
    for array, path in zip(arrays, paths, strict=True):
        modules[".".join(path[: min(depth, max(len(path) - 1, 1))])].append(array)
    return dict(sorted(modules.items(), key=lambda module: (-_total(module[1]), -len(module[1]))))


def _total(arrays: Iterable[Array]) -> int:
    return sum(array.bytes or 0 for array in arrays)


def _shape(shape: tuple[int, ...] | None) -> str:
    return "unknown" if shape is None else " \u00d7 ".join(map(str, shape)) or "scalar"


def _partition(array: Array) -> str:
    if not array.sharded:
        return "unknown" if array.sharded is None else "replicated"
    if array.partition is None:
        return f"{_shape(array.splits)} pieces"
    return f"({', '.join('+'.join(axes) or '-' for axes in array.partition)})"


_COLUMNS: dict[str, tuple[str, Callable[[Array], str]]] = {
    "shape": ("shape", lambda array: _shape(array.shape)),
    "dtype": ("dtype", lambda array: array.dtype or "unknown"),
    "partition": ("sharded", _partition),
    "shard": ("shard_shape", lambda array: _shape(array.shard_shape)),
    "size": ("bytes", lambda array: size_text(array.bytes)),
    "per device": ("bytes_per_device", lambda array: size_text(array.bytes_per_device)),
}
"""For each heading, the field that must be known of some array, and a cell's text."""
