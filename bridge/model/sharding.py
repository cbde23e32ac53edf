"""How a model was laid out over devices."""

from __future__ import annotations

import math
from collections import Counter
from typing import Annotated

from pydantic import BaseModel, SkipValidation

PARALLEL_SIZES = ("tensor_parallel", "pipeline_parallel", "context_parallel", "expert_parallel", "data_parallel")


class Array(BaseModel):
    """One array of a checkpoint. What the files do not record is None."""

    name: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    bytes: int | None = None
    partition: tuple[tuple[str, ...], ...] | None = None
    """For each dimension, the mesh axes that split it."""
    splits: tuple[int, ...] | None = None
    """For each dimension, the number of pieces. Dimensions left off the end are whole."""
    devices: Annotated[tuple[str, ...], SkipValidation] = ()
    """The devices that hold a piece or a copy. Arrays on one mesh share the tuple."""
    uneven: tuple[int, ...] | None = None
    """The bytes on each of `devices`, where they differ."""
    largest_shard: tuple[int, ...] | None = None
    """Set where the files give it; `shard_shape` works it out otherwise."""

    @property
    def sharded(self) -> bool | None:
        return None if self.splits is None else math.prod(self.splits) > 1

    @property
    def shard_shape(self) -> tuple[int, ...] | None:
        if self.largest_shard is not None or self.shape is None or self.splits is None:
            return self.largest_shard
        splits = self.splits + (1,) * len(self.shape)
        return tuple(-(-size // pieces) for size, pieces in zip(self.shape, splits, strict=False))

    @property
    def bytes_per_device(self) -> int | None:
        """On the fullest device."""
        if self.uneven:
            return max(self.uneven)
        shard = self.shard_shape
        if shard is None or self.shape is None or self.bytes is None:
            return None
        return self.bytes * math.prod(shard) // (math.prod(self.shape) or 1)


class Sharding(BaseModel):
    """A checkpoint's arrays and the parallelism that the settings asked for."""

    strategy: str | None = None
    devices: int | None = None
    mesh: dict[str, int] = {}
    mesh_devices: list[str] = []
    """The mesh's devices, the last axis varying fastest."""
    arrays: list[Array] = []
    recorded_bytes: int | None = None
    """A total that an index gives, for when the arrays' own sizes are missing."""
    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    context_parallel: int | None = None
    expert_parallel: int | None = None
    data_parallel: int | None = None
    zero_stage: int | None = None

    @property
    def bytes(self) -> int | None:
        sizes = [array.bytes for array in self.arrays if array.bytes is not None]
        return sum(sizes) if sizes and len(sizes) == len(self.arrays) else self.recorded_bytes

    @property
    def bytes_by_device(self) -> dict[str, int]:
        """Empty unless every array's size and placement are known."""
        totals: Counter[str] = Counter()
        # Summing per device set first keeps 10,000 arrays on 1,024 devices quick.
        even: dict[int, tuple[tuple[str, ...], int]] = {}
        for array in self.arrays:
            size = array.bytes_per_device
            if size is None or not array.devices:
                return {}
            if array.uneven:
                totals.update(dict(zip(array.devices, array.uneven, strict=True)))
            else:
                even[id(array.devices)] = array.devices, size + even.get(id(array.devices), ((), 0))[1]
        for devices, size in even.values():
            totals.update(dict.fromkeys(devices, size))
        return dict(totals)

    @property
    def unknown(self) -> list[str]:
        """What the files leave open, in words."""
        lacking = {
            "shape and size": sum(array.bytes is None for array in self.arrays),
            "placement on devices": sum(array.splits is None or not array.devices for array in self.arrays),
        }
        return [f"the {what} of {number} of {len(self.arrays)} arrays" for what, number in lacking.items() if number]

    def tags(self) -> dict[str, str | int]:
        placed = [array.sharded for array in self.arrays if array.sharded is not None]
        strategy = self.strategy
        if strategy is None and placed:
            strategy = "sharded" if any(placed) else "single-device" if self.devices == 1 else "replicated"
        tags = {
            "strategy": strategy,
            "devices": self.devices,
            "mesh": ",".join(f"{axis}={size}" for axis, size in self.mesh.items()) or None,
            "arrays": len(self.arrays) or None,
            "arrays_sharded": sum(placed) if placed else None,
            "arrays_replicated": len(placed) - sum(placed) if placed else None,
            "bytes": self.bytes,
            "bytes_per_device": max(self.bytes_by_device.values(), default=None),
            **{name: getattr(self, name) for name in (*PARALLEL_SIZES, "zero_stage")},
        }
        return {f"sharding.{name}": value for name, value in tags.items() if value is not None}
