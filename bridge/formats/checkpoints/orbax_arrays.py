"""The arrays of an Orbax item: placement from `_sharding`, names from `_METADATA`, shapes from the store.

- NumPy arrays count towards the total, but towards no device. One in pinned host memory looks as if on its device.
- Beside a mesh, `cuda:0` or `cpu:0` is taken for the mesh's device 0. Of several meshes, the tag has the largest.
- Orbax 0.5 does not say how a positionally sharded array is split, so such a checkpoint has no bytes per device.
- In a bucket, shapes come from the store's index, if that lies apart from the weights and has at most 32 MiB.
"""

from __future__ import annotations

import base64
import functools
import math
import posixpath
import re
from collections import Counter
from typing import Any, NamedTuple

from bridge.errors import FormatError
from bridge.formats.checkpoints.arrays import dtype_name, shape_of, sized_array
from bridge.formats.spellings import accelerator
from bridge.model import Array, Facts, Hardware, Sharding
from bridge.parsing import jsons, limits
from bridge.parsing.files import File, Folder, filesystem, is_url
from bridge.parsing.inert import fields_of
from bridge.parsing.text import decode

FORMAT = "orbax"
_MANIFEST, _INDEX_FOLDER = "manifest.ocdbt", "d"


class _Placement(NamedTuple):
    devices: tuple[str, ...] = ()
    mesh: tuple[tuple[str, int], ...] = ()
    partition: tuple[tuple[str, ...], ...] | None = None
    splits: tuple[int, ...] | None = None

    def array(self, name: str) -> Array:
        return Array(name=name, devices=self.devices, partition=self.partition, splits=self.splits)


def read_sharding(file: File) -> Facts:
    document = jsons.load_object(file, limits.METADATA_BYTES)
    if not document or not all(isinstance(text, str) for text in document.values()):
        raise FormatError("not Orbax's sharding: expected an object of array names and JSON strings")
    placements = {text: _placement(fields_of(jsons.parse(text))) for text in set(document.values())}
    on_meshes = {device for place in placements.values() if place.mesh for device in place.devices}
    placements = {text: _by_number(place, on_meshes) for text, place in placements.items()}
    arrays = [placements[text].array(_decoded(name)) for name, text in document.items()]
    meshes = Counter(placements[text] for text in document.values() if placements[text].mesh)
    main = max(meshes, key=lambda place: (len(place.devices), meshes[place]), default=_Placement())
    groups = {place.devices for place in placements.values()}
    devices = len(on_meshes or set().union(*groups))
    distinct = {(place.mesh, place.devices) for place in meshes}
    kinds = {accelerator(device) for group in groups for device in group} - {None}
    return Facts(
        format=FORMAT,
        sharding=Sharding(
            arrays=arrays, mesh=dict(main.mesh), mesh_devices=list(main.devices), devices=devices or None
        ),
        hardware=Hardware(accelerator=kinds.pop() if len(kinds) == 1 and not main.mesh else None),
        notes=[f"the arrays lie on {len(distinct)} meshes, of which the largest is given"] if len(distinct) > 1 else [],
    )


def _by_number(place: _Placement, on_meshes: set[str]) -> _Placement:
    """A mesh gives its devices' numbers, and a single device its name: `cuda:0`, `TPU_0(process=0)`."""
    number = re.match(r"[A-Za-z_]+[:_](\d+)", place.devices[0]) if len(place.devices) == 1 else None
    return place._replace(devices=(number[1],)) if number and number[1] in on_meshes else place


def _decoded(name: str) -> str:
    try:
        return base64.b64decode(name, altchars=b"-_", validate=True).decode()
    except ValueError:
        return name  # early versions wrote names as they are


def _placement(sharding: dict[str, Any]) -> _Placement:
    kind = sharding.get("sharding_type")
    if kind == "SingleDeviceSharding":
        return _Placement((str(sharding.get("device_str")),), splits=())
    if kind not in ("NamedSharding", "PositionalSharding"):
        return _Placement()
    shape = shape_of(sharding.get("shape"))
    limits.check(math.prod(shape), limits.DEVICES, "devices")
    devices = _devices(tuple(_device_ids(fields_of(sharding.get("device_mesh")).get("mesh"))), math.prod(shape))
    if kind == "PositionalSharding":
        # Its shape does not tell a split dimension from a replicated one.
        return _Placement(devices, splits=() if len(devices) == 1 else None)
    axes, spec = sharding.get("axis_names"), sharding.get("partition_spec") or []
    if not isinstance(axes, list) or len(axes) != len(shape) or not isinstance(spec, list):
        raise FormatError("a mesh's axes do not fit its shape")
    mesh = dict(zip(map(str, axes), shape, strict=True))
    partition = tuple(tuple(map(str, entry if isinstance(entry, list) else [entry] if entry else [])) for entry in spec)
    if any(not mesh.get(axis) for entry in partition for axis in entry):
        raise FormatError("a partition names an axis that the mesh does not have")
    splits = tuple(math.prod(mesh[axis] for axis in entry) for entry in partition)
    return _Placement(devices, tuple(mesh.items()), partition, splits)


def _device_ids(mesh: Any) -> list[str]:
    if isinstance(mesh, list):
        return [device for part in mesh for device in _device_ids(part)]
    return [str(mesh.get("id"))] if isinstance(mesh, dict) else []


@functools.lru_cache(maxsize=16)
def _devices(recorded: tuple[str, ...], count: int) -> tuple[str, ...]:
    return recorded if len(set(recorded)) == len(recorded) == count else tuple(map(str, range(count)))


def read_tree(file: File) -> Facts:
    document = jsons.load_object(file, limits.METADATA_BYTES)
    tree = document.get("tree_metadata")
    if not isinstance(tree, dict):
        raise FormatError("not Orbax's metadata: it has no `tree_metadata` object")
    on_devices, on_host = _leaves(tree, "jax.Array"), _leaves(tree, "np.ndarray")
    names = on_devices + on_host
    facts = Facts(format=FORMAT, makes_run=bool(tree))
    keys = [f"{name}/{'zarr.json' if document.get('use_zarr3') else '.zarray'}" for name in names]
    try:
        headers = _stored_values(file.folder, keys)
        arrays = [_array(name, header) for name, header in zip(names, headers, strict=True)]
    except FormatError as error:
        facts.warnings.append(f"the arrays' shapes and sizes are unknown: {error}")
        arrays = [Array(name=name) for name in names]
    for array in arrays[len(on_devices) :]:
        array.on_host, array.splits = True, ()
    facts.sharding = Sharding(arrays=arrays)
    return facts


def _leaves(tree: dict[str, Any], value_type: str) -> list[str]:
    return [
        ".".join(str(fields_of(key).get("key")) for key in leaf["key_metadata"])
        for leaf in map(fields_of, tree.values())
        if fields_of(leaf.get("value_metadata")).get("value_type") == value_type
        and isinstance(leaf.get("key_metadata"), list)
    ]


def _array(name: str, header: bytes | None) -> Array:
    if not header:
        return Array(name=name)
    zarr = fields_of(jsons.parse(decode(header)))
    shape, dtype = shape_of(zarr.get("shape")), dtype_name(str(zarr.get("dtype") or zarr.get("data_type")))
    return sized_array(name, shape, dtype)


def _stored_values(item: Folder, keys: list[str]) -> list[bytes | None]:
    """Small values, such as an array's header, from plain files or OCDBT. None for a key that the store lacks."""
    if _MANIFEST not in item.names:
        return [_plain_file(item, key) for key in keys]
    by_process = any(name.startswith("ocdbt.") for name in item.names)
    # Without a folder for each process, the index lies among the weights, and a bucket's are not fetched.
    has_index = by_process or (_INDEX_FOLDER in item.names and not is_url(item.path))
    return _from_ocdbt(item, keys) if has_index else [None] * len(keys)


def _plain_file(item: Folder, key: str) -> bytes | None:
    name = key.rpartition("/")[0]
    if "/" in name or name.startswith(".") or len(name) > 255:
        return None
    try:
        return item.file(key).read()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _from_ocdbt(item: Folder, keys: list[str]) -> list[bytes | None]:
    try:
        import tensorstore
    except ImportError:
        raise FormatError("they are in an OCDBT store; install runbridge[orbax] to read it") from None
    try:
        context = tensorstore.Context()
        base = {"driver": "file", "path": f"{item.path}/"}
        if is_url(item.path):
            base = {"driver": "memory"}
            _copy_index(item, tensorstore.KvStore.open(base, context=context).result())
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}, context=context).result()
        return [read.result().value for read in [store.read(key) for key in keys]]
    except ValueError as error:
        cause = f"its OCDBT store cannot be read ({str(error).partition(' [')[0][:160]})"
        raise (OSError if re.search("os_error_code='(?!2')", str(error)) else FormatError)(cause) from None


def _copy_index(item: Folder, memory: Any) -> None:
    """tensorstore would reach a bucket with its own credentials and endpoints. The index holds the small values."""
    system, inner = filesystem(item.path)
    listed = system.find(f"{inner}/{_INDEX_FOLDER}", detail=True)
    limits.check(sum(file["size"] for file in listed.values()), limits.SETTINGS_BYTES, "a remote index's size")
    for name in (_MANIFEST, *(f"{_INDEX_FOLDER}/{posixpath.basename(path)}" for path in listed)):
        memory.write(name, system.cat_file(f"{inner}/{name}")).result()
