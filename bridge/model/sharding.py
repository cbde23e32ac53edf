"""How a model was laid out over devices."""

from __future__ import annotations

import math
from collections import Counter
from typing import Annotated, Literal

from pydantic import BaseModel, SkipValidation

PARALLEL_SIZES = ("tensor_parallel", "pipeline_parallel", "context_parallel", "expert_parallel", "data_parallel")

LIVE_ITEM = "live model"
"""`Facts.item` for the arrays that a recorder saw in memory."""

Kind = Literal["weights", "optimizer", "other"]
Basis = Literal["recorded", "worked out", "bound"]
"""A file states the figure, or it follows from what files state, or the true one lies on one side of it."""
_BOUNDS = ("devices_at_least", "bytes_per_device_at_most")
UNCERTAIN_TAGS = tuple(
    f"sharding.{name}"
    for name in ("strategy", "devices", "arrays_sharded", "arrays_replicated", "bytes_per_device", *_BOUNDS)
)
"""Tags that may go away when a later sync knows more of a run's arrays."""
_ALWAYS_WORKED_OUT = ("arrays_sharded", "arrays_replicated", "bytes_per_device", "bytes_weights", "bytes_optimizer")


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
    slice_bytes: int | None = None
    """What each device holds, where the array is flattened before it is split."""
    on_host: bool = False
    """It lay in the host's memory, as a NumPy array does, and on no device."""
    kind: Kind | None = None
    """Where an adapter leaves it open, the name decides."""
    may_be_tied: bool = False
    """The format would save it like this even if it were another array under a second name."""

    @property
    def sharded(self) -> bool | None:
        return None if self.splits is None else math.prod(self.splits) > 1

    @property
    def shard_shape(self) -> tuple[int, ...] | None:
        if self.largest_shard is not None or self.shape is None or self.splits is None or self.slice_bytes:
            return self.largest_shard
        splits = self.splits + (1,) * len(self.shape)
        return tuple(-(-size // pieces) for size, pieces in zip(self.shape, splits, strict=False))

    @property
    def bytes_per_device(self) -> int | None:
        """On the fullest device."""
        if self.on_host:
            return 0
        if self.uneven or self.slice_bytes:
            return self.slice_bytes or max(self.uneven or ())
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
    data_shards: int | None = None
    """Over how many of the data-parallel devices one copy of the weights is split."""
    zero_stage: int | None = None
    devices_at_least: int | None = None
    devices_per_node: int | None = None
    parameters: int | None = None
    dtype: str | None = None
    """The type that most of the parameters have."""
    worked_out: list[str] = []
    """The fields that no file states."""

    @property
    def bytes(self) -> int | None:
        sizes = [array.bytes for array in self.arrays if array.bytes is not None]
        return sum(sizes) if sizes and len(sizes) == len(self.arrays) else self.recorded_bytes

    def of_kind(self, kind: Kind) -> Sharding:
        """A Sharding that has only the arrays of that kind."""
        return Sharding.model_construct(arrays=[array for array in self.arrays if array.kind == kind])

    @property
    def bytes_by_device(self) -> dict[str, int]:
        """Empty unless every array's size and placement are known."""
        totals: Counter[str] = Counter()
        # Arrays on one mesh share their tuple of devices. Summing by its id keeps 10,000 arrays on 1,024 devices quick.
        meshes: dict[int, tuple[str, ...]] = {}
        bytes_on_each: Counter[int] = Counter()
        for array in self._on_devices:
            size = array.bytes_per_device
            if size is None or not array.devices:
                return {}
            if array.uneven:
                totals.update(dict(zip(array.devices, array.uneven, strict=True)))
            else:
                meshes[id(array.devices)] = array.devices
                bytes_on_each[id(array.devices)] += size
        for mesh, devices in meshes.items():
            totals.update(dict.fromkeys(devices, bytes_on_each[mesh]))
        return dict(totals)

    @property
    def _on_devices(self) -> list[Array]:
        return [array for array in self.arrays if not array.on_host]

    def _most_on_a_device(self) -> int | None:
        """An upper bound: the bytes of a device with the largest piece of every array. None unless below the total."""
        arrays = self._on_devices
        if any(array.bytes is None for array in arrays):
            return None
        most = sum(array.bytes_per_device or array.bytes or 0 for array in arrays)
        return most if most < sum(array.bytes or 0 for array in arrays) else None

    @property
    def unknown(self) -> list[str]:
        """What the files leave open, in words."""
        lacking = {
            "shape and size": sum(array.bytes is None for array in self.arrays),
            "placement on devices": sum(array.splits is None or not array.devices for array in self._on_devices),
        }
        return [f"the {what} of {number} of {len(self.arrays)} arrays" for what, number in lacking.items() if number]

    def basis(self, name: str) -> Basis:
        """How certain a figure is. `name` is a field, or a tag without its `sharding.`."""
        if name in _BOUNDS:
            return "bound"
        is_unstated = name in self.worked_out or (name == "strategy" and self.strategy is None)
        return "worked out" if is_unstated or name in _ALWAYS_WORKED_OUT else "recorded"

    def tags(self) -> dict[str, str | int]:
        known = [array for array in self.arrays if array.sharded is not None]
        sharded = sum(bool(array.sharded) for array in known)
        whole = [array for array in known if not array.sharded and not array.on_host]
        # Unless its devices are known, an unsplit array may be on one pipeline stage only, and so not replicated.
        are_copies = all(array.devices for array in whole)
        strategy = self.strategy
        if strategy is None and (sharded or (whole and are_copies)):
            strategy = "sharded" if sharded else "single-device" if self.devices == 1 else "replicated"
        per_device = max(self.bytes_by_device.values(), default=None)
        tags = {
            "strategy": strategy,
            "devices": self.devices,
            "devices_at_least": None if self.devices else self.devices_at_least,
            "mesh": ",".join(f"{axis}={size}" for axis, size in self.mesh.items()) or None,
            "arrays": len(self.arrays) or None,
            "arrays_sharded": sharded if known else None,
            "arrays_replicated": len(whole) if known and are_copies else None,
            "bytes": self.bytes,
            "bytes_weights": self.of_kind("weights").bytes,
            "bytes_optimizer": self.of_kind("optimizer").bytes,
            "bytes_per_device": per_device,
            "bytes_per_device_at_most": self._most_on_a_device() if per_device is None else None,
            **{name: getattr(self, name) for name in (*PARALLEL_SIZES, "data_shards", "zero_stage")},
        }
        return {f"sharding.{name}": value for name, value in tags.items() if value is not None}
