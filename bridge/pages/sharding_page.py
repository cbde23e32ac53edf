"""Works out what `sharding.html` shows of a model's layout."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, get_args

from bridge.model import Array, Sharding
from bridge.model.parallelism import sizes_of
from bridge.model.sharding import PARALLEL_SIZES, Basis, Kind
from bridge.support.words import counted, listed, size_text

_MOST_MODULES, _DEEPEST_MODULE = 16, 8
_LEAST_ADVISED_BYTES, _LEAST_ADVISED_SHARE = 1024, 0.0025
_LABELS = {
    "bytes": "total",
    "bytes_per_device": "fullest device",
    "bytes_per_device_at_most": "fullest device, at most",
    "devices_at_least": "devices, at least",
    "zero_stage": "ZeRO stage",
}
_MOST_DRAWN = 4096
_MOST_UNGROUPED = 16
_SLOWEST_FIRST = ("pipeline", "data", "context", "tensor")


@cache
def template(name: str) -> Any:
    import jinja2  # most syncs make no page

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("bridge.pages", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters.update(size=size_text, counted=counted, listed=listed, shape=shape_text)
    return pages.get_template(name)


def sharding_page(layouts: Sequence[tuple[str | None, Sharding]]) -> str:
    """Each layout may have a run's name."""
    return str(template("sharding.html").render(layouts=[(name, Layout(sharding)) for name, sharding in layouts]))


class _Share(NamedTuple):
    name: str
    arrays: int
    weight: int
    """Bytes where all are known, else arrays."""
    parts: dict[str, int]


class Layout:
    def __init__(self, sharding: Sharding) -> None:
        self.sharding, self.on_device = sharding, sharding.bytes_by_device
        self.grid = grid_of(sharding)
        self.sized = all(array.bytes is not None for array in sharding.arrays)
        self._largest_first = sorted(sharding.arrays, key=lambda array: -(array.bytes or 0))
        self.modules = _modules(self._largest_first)
        is_placed = any(array.sharded is not None for array in sharding.arrays)
        self.is_size_alone = bool(sharding.arrays) and not (is_placed or sharding.devices or sharding.strategy)
        """The files say nothing of devices, as is usual. The page then shows sizes, and calls nothing unknown."""
        self.columns = {
            heading: text
            for heading, (field, text) in _columns(sharding.mesh).items()
            if any(getattr(array, field) is not None for array in sharding.arrays)
        }

    def figures(self) -> Iterator[tuple[str, str, Basis]]:
        """Each with its label. Sizes and axes of 1 are left out."""
        sharding = self.sharding
        if sharding.parameters:
            yield "parameters", f"{sharding.parameters:,} {sharding.dtype or ''}", sharding.basis("parameters")
        tags = {key.removeprefix("sharding."): value for key, value in sharding.tags().items()}
        tags["mesh"] = " \u00d7 ".join(f"{axis} {size}" for axis, size in sharding.mesh.items() if size > 1)
        for name, value in tags.items():
            is_trivial = value == "" or (value == 1 and name in (*PARALLEL_SIZES, "data_shards"))
            if not is_trivial and name not in ("bytes_weights", "bytes_optimizer"):
                text = value if isinstance(value, str) else size_text(value) if "bytes" in name else f"{value:,}"
                yield _LABELS.get(name, name.removeprefix("arrays_").replace("_", " ")), text, sharding.basis(name)

    def state(self) -> list[tuple[str, int, int | None]]:
        """For each kind of array, its bytes in all and on the fullest device."""
        parts = ((kind, self.sharding.of_kind(kind)) for kind in get_args(Kind))
        return [(kind, one.bytes, max(one.bytes_by_device.values(), default=None)) for kind, one in parts if one.bytes]

    def stages(self) -> list[int]:
        """The bytes on the fullest device of each pipeline stage."""
        stages = self.grid.stages() if self.on_device else []
        return [max(self.on_device.get(device, 0) for device in devices) for devices in stages]

    def devices_by_size(self) -> list[list[str]]:
        """The fullest first. Those of one size go together."""
        groups: dict[int, list[str]] = defaultdict(list)
        for device, size in self.on_device.items():
            groups[size].append(device)
        return sorted(groups.values(), key=lambda devices: -self.on_device[devices[0]])

    def shares(self) -> list[_Share]:
        shown = dict(list(self.modules.items())[:_MOST_MODULES])
        if rest := [array for arrays in list(self.modules.values())[_MOST_MODULES:] for array in arrays]:
            shown[f"{len(self.modules) - _MOST_MODULES:,} other modules"] = rest
        shares = []
        for name, arrays in shown.items():
            parts: Counter[str] = Counter()
            for array in sorted(arrays, key=lambda array: not array.sharded):
                parts[_placement(array)] += (array.bytes or 0) if self.sized else 1
            shares.append(_Share(name, len(arrays), parts.total(), dict(parts)))
        return shares

    def replicated(self) -> list[Array]:
        """Those that take enough of a device to be worth sharding."""
        least = max(_LEAST_ADVISED_BYTES, _LEAST_ADVISED_SHARE * max(self.on_device.values(), default=0))
        copies = (one for one in self._largest_first if one.sharded is False and len(one.devices) > 1)
        return [one for one in copies if (one.bytes or 0) >= least and not one.on_host]


def _modules(arrays: list[Array]) -> dict[str, list[Array]]:
    """Groups by as long a prefix as keeps the list short, with all numbered layers as one. The largest come first."""
    paths = [re.sub(r"(?<![^._/])\d+(?![^._/])", "*", array.name).split(".") for array in arrays]
    depth = 1
    while depth < _DEEPEST_MODULE and len({_module(path, depth + 1) for path in paths}) <= _MOST_MODULES:
        depth += 1
    modules = defaultdict(list)
    for array, path in zip(arrays, paths, strict=True):
        modules[_module(path, depth)].append(array)
    return dict(sorted(modules.items(), key=lambda module: (-_total(module[1]), -len(module[1]))))


def _module(path: list[str], depth: int) -> str:
    """The first names of an array's path. The array's own name counts only where it is the only one."""
    return ".".join(path[: min(depth, max(len(path) - 1, 1))])


def _total(arrays: Iterable[Array]) -> int:
    return sum(array.bytes or 0 for array in arrays)


def shape_text(shape: tuple[int, ...] | None) -> str:
    return "unknown" if shape is None else " \u00d7 ".join(map(str, shape)) or "scalar"


def _placement(array: Array) -> str:
    return "sharded" if array.sharded else "replicated" if array.devices and array.sharded is False else "unplaced"


def partition_text(array: Array, mesh: dict[str, int]) -> str:
    if array.on_host:
        return "on the host"
    if array.sharded is None:
        return "unknown"
    if not array.sharded:
        return "replicated" if array.devices else "in one piece"
    if array.partition is None:
        return f"{shape_text(array.splits)} pieces"
    splitting = ([axis for axis in axes if mesh.get(axis) != 1] for axes in array.partition)
    return f"({', '.join('+'.join(axes) or '-' for axes in splitting)})"


def _columns(mesh: dict[str, int]) -> dict[str, tuple[str, Callable[[Array], str]]]:
    """For each heading, the field that must be known of some array, and a cell's text."""
    return {
        "shape": ("shape", lambda array: shape_text(array.shape)),
        "dtype": ("dtype", lambda array: array.dtype or "unknown"),
        "partition": ("sharded", lambda array: partition_text(array, mesh)),
        "shard": ("shard_shape", lambda array: shape_text(array.shard_shape)),
        "size": ("bytes", lambda array: size_text(array.bytes)),
        "per device": ("bytes_per_device", lambda array: size_text(array.bytes_per_device)),
    }


# How the sharding page arranges a run's devices: by the axes that split anything, or else by node.


class Grid(NamedTuple):
    axes: list[tuple[str, int]]
    """The name and size of each axis. The last varies fastest."""
    devices: list[str]
    """Their names, which are empty where only the settings say how many there are."""

    @property
    def is_worth_drawing(self) -> bool:
        """A long row of equal squares is not."""
        return 1 < len(self.devices) <= (_MOST_DRAWN if len(self.axes) > 1 else _MOST_UNGROUPED)

    def stages(self) -> list[list[str]]:
        """The devices of each pipeline stage; none where there is no pipeline."""
        for at, (axis, size) in enumerate(self.axes):
            if "pipeline_parallel" in sizes_of({axis: size}):
                within = math.prod(size for _, size in self.axes[at + 1 :])
                stages: list[list[str]] = [[] for _ in range(size)]
                for position, device in enumerate(self.devices):
                    stages[position // within % size].append(device)
                return stages
        return []


def grid_of(sharding: Sharding) -> Grid:
    groups = {id(array.devices): array.devices for array in sharding.arrays}.values()
    holding = sorted({device for group in groups for device in group}, key=lambda name: (len(name), name))
    devices = sharding.mesh_devices if len(sharding.mesh_devices) >= len(holding) else holding
    if not devices and sharding.devices and sharding.devices <= _MOST_DRAWN:
        devices = [""] * sharding.devices
    axes = list(sharding.mesh.items())
    # Another framework than Megatron may number its ranks in another order.
    if not axes and (sharding.strategy == "megatron" or not holding):
        axes = [(axis, getattr(sharding, f"{axis}_parallel") or 1) for axis in _SLOWEST_FIRST]
    axes = [(axis, size) for axis, size in axes if size > 1]
    if math.prod(size for _, size in axes) != len(devices):
        axes = []
    per_node = sharding.devices_per_node
    if len(axes) < 2 and per_node and len(devices) == sharding.devices and not Grid(axes, devices).stages():
        axes = [("node", len(devices) // per_node), (axes[0][0] if axes else "its devices", per_node)]
    return Grid(axes, devices)
