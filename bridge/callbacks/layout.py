"""How a live model lies on its devices. It asks only for shapes and placements, and never for a value."""

from __future__ import annotations

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from bridge.model import Array, Sharding


class _Mesh(NamedTuple):
    axes: tuple[tuple[str, int], ...]
    devices: tuple[str, ...]


Placed = tuple[Array, _Mesh | None]


def layout_of(model: Any) -> Sharding | None:
    """None for a PyTorch module that is not sharded. An array on the whole mesh does not list its devices again."""
    is_a_module = callable(getattr(model, "named_parameters", None))
    placed = list(_torch_arrays(model) if is_a_module else _jax_arrays(model))
    meshes = Counter(mesh for _, mesh in placed if mesh)
    if not placed or (is_a_module and not meshes):
        return None
    main = max(meshes, key=lambda mesh: (len(mesh.devices), len(mesh.axes), meshes[mesh]), default=_Mesh((), ()))
    devices = {device for group in {array.devices for array, _ in placed} for device in group}
    for array, mesh in placed:
        is_on_every_rank = is_a_module and mesh is None
        array.devices = () if is_on_every_rank or array.devices == main.devices else array.devices
    arrays = [array for array, _ in placed]
    return Sharding(devices=len(devices) or None, mesh=dict(main.axes), mesh_devices=list(main.devices), arrays=arrays)


def _described(name: str, array: Any, **placement: Any) -> Array:
    shape, dtype = tuple(map(int, array.shape)), str(array.dtype).removeprefix("torch.")
    return Array(name=name, shape=shape, dtype=dtype, bytes=math.prod(shape) * array.dtype.itemsize, **placement)


# JAX.


def _jax_arrays(tree: Any) -> Iterator[Placed]:
    if "jax" not in sys.modules:
        return
    for path, leaf in sys.modules["jax"].tree_util.tree_flatten_with_path(tree)[0]:
        if hasattr(leaf, "shape") and hasattr(getattr(leaf, "dtype", None), "itemsize"):
            name = ".".join(str(next(iter(_fields_of(key)), key)) for key in path) or "array"
            sharding = getattr(leaf, "sharding", None)
            yield _on_devices(name, leaf, sharding) if sharding else (_described(name, leaf, on_host=True), None)


def _fields_of(key: Any) -> Iterator[object]:
    """A dict's key, an attribute's name, or a list's index."""
    return (getattr(key, field) for field in ("key", "name", "idx") if hasattr(key, field))


def _on_devices(name: str, leaf: Any, sharding: Any) -> Placed:
    shard = sharding.shard_shape(leaf.shape)
    splits = tuple(size // part if part else 1 for size, part in zip(leaf.shape, shard, strict=True))
    if not hasattr(sharding, "spec"):
        devices = tuple(str(number) for number in sorted(device.id for device in sharding.device_set))
        return _described(name, leaf, splits=splits, devices=devices), None
    mesh = _Mesh(tuple(sharding.mesh.shape.items()), tuple(str(device.id) for device in sharding.mesh.devices.flat))
    partition = tuple((axes,) if isinstance(axes, str) else tuple(axes or ()) for axes in sharding.spec)
    return _described(name, leaf, splits=splits, partition=partition, devices=mesh.devices), mesh


# PyTorch.


def _torch_arrays(module: Any) -> Iterator[Placed]:
    wrappers = [(name, one) for name, one in module.named_modules() if type(one).__name__ == "FullyShardedDataParallel"]
    if wrappers:
        yield from (_flattened(name, one) for name, one in wrappers if one._flat_param is not None)
        return
    for name, tensor in module.named_parameters():
        if hasattr(tensor, "device_mesh"):
            yield _distributed(name, tensor)
        elif type(tensor).__name__ != "UninitializedParameter":
            yield _described(name, tensor, splits=()), None


def _flattened(name: str, wrapper: Any) -> Placed:
    """FSDP1 makes one padded vector of a module's parameters, and gives each rank a slice."""
    flat, ranks = wrapper._flat_param, sys.modules["torch"].distributed.get_world_size()
    length, held = sum(math.prod(shape) for shape in flat._shapes), math.prod(flat._sharded_size)
    pieces = min(-(-length // max(held, 1)), wrapper.world_size)
    axes = (("replicate", ranks // pieces), ("fsdp", pieces))
    mesh = _Mesh(tuple(axis for axis in axes if axis[1] > 1), tuple(map(str, range(ranks))))
    array = Array(
        name=name.replace("_fsdp_wrapped_module.", "") or "model",
        shape=(length,),
        dtype=str(flat.dtype).removeprefix("torch."),
        bytes=length * flat.dtype.itemsize,
        splits=(pieces,),
        slice_bytes=held * flat.dtype.itemsize,
        devices=mesh.devices,
    )
    return array, mesh


def _distributed(name: str, tensor: Any) -> Placed:
    sizes = tuple(tensor.device_mesh.shape)
    axes = tensor.device_mesh.mesh_dim_names or [f"axis{at}" if len(sizes) > 1 else "fsdp" for at in range(len(sizes))]
    mesh = _Mesh(tuple(zip(axes, sizes, strict=True)), tuple(map(str, tensor.device_mesh.mesh.flatten().tolist())))
    dims = [getattr(placement, "dim", None) for placement in tensor.placements]
    partition = tuple(
        tuple(axis for axis, split in zip(axes, dims, strict=True) if split == dim) for dim in range(tensor.ndim)
    )
    splits = tuple(math.prod(size for axis, size in mesh.axes if axis in on) for on in partition)
    array = _described(name, tensor, partition=partition, splits=splits, devices=mesh.devices)
    if any(size % pieces for size, pieces in zip(tensor.shape, splits, strict=True)):
        places = itertools.product(*map(range, sizes))
        array.uneven = tuple(_local_size(tensor, dims, sizes, place) * tensor.dtype.itemsize for place in places)
    return array, mesh


def _local_size(tensor: Any, dims: list[int | None], sizes: tuple[int, ...], place: tuple[int, ...]) -> int:
    """As `torch.chunk` splits: all pieces are full but the last few."""
    shape = list(tensor.shape)
    for dim, pieces, at in zip(dims, sizes, place, strict=True):
        if dim is not None:
            full = -(-shape[dim] // pieces)
            shape[dim] = max(min(full, shape[dim] - at * full), 0)
    return math.prod(shape)
