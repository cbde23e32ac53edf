"""How the sharding page arranges a run's devices: by the axes that split anything, or else by node."""

from __future__ import annotations

import math
from typing import NamedTuple

from bridge.model import Sharding
from bridge.model.parallelism import sizes_of

_MOST_DRAWN = 4096
_MOST_UNGROUPED = 16
_SLOWEST_FIRST = ("pipeline", "data", "context", "tensor")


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
