"""The `.metadata` of a torch.distributed.checkpoint folder, or that of each of its ranks.

Such a checkpoint has one copy of each piece of a tensor, and says which rank wrote it, but not which ranks held it.
Only each rank's own metadata (`__0.metadata`) lists all that it held. So bytes per device need evidence that there were
no pipeline stages: most bytes are split over all ranks, the ranks share one parameter's optimizer state, or the
settings or the log say so. Whole tensors from several ranks may be copies or stages.

The number of devices is that of the ranks that wrote. It is only a lower bound if a further rank left an empty file, or
the `.distcp` files are gone.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.checkpoints.arrays import dtype_name, shape_of
from bridge.formats.checkpoints.tensor_ranks import (
    UNKNOWN_WRITER,
    Pieces,
    Shape,
    Tensor,
    joined,
    sharding_from_holders,
    sharding_from_writers,
)
from bridge.formats.folders import in_any_checkpoint
from bridge.formats.frameworks import transformers
from bridge.formats.frameworks.megatron import checkpoints as megatron
from bridge.model import Facts, Sharding
from bridge.parsing import limits, pickles
from bridge.parsing.files import File, Folder
from bridge.parsing.inert import Inert, Slim, field_of, fields_of
from bridge.parsing.resuming import while_unchanged
from bridge.support.memory import without_garbage_collection

FORMAT = "torch-dcp"
_METADATA, _FIRST_RANKS_METADATA = ".metadata", "__0.metadata"
_RANKS_METADATA = re.compile(r"__(\d{1,9})\.metadata")
_DATA_FILE = re.compile(r"__(\d{1,9})_")
_FIRST_DATA_FILE = "__0_0.distcp"


class TorchDcp(Adapter):
    patterns = (_METADATA, "__*.metadata", _FIRST_DATA_FILE)

    def claim(self, file: File) -> Claim | Refusal | None:
        beside = file.folder.names
        whole = file.name == _METADATA and _FIRST_DATA_FILE in beside
        by_rank = _RANKS_METADATA.fullmatch(file.name) and _FIRST_RANKS_METADATA in beside and _METADATA not in beside
        return in_any_checkpoint(file, Role.WEIGHTS, proves_checkpoint=True) if whole or by_rank else None

    def recognise(self, file: File) -> Claim | Refusal | None:
        """A copy that left the weights behind has only this file."""
        ours = file.name == _METADATA and b"torch.distributed" in file.head()[:256]
        return in_any_checkpoint(file, Role.WEIGHTS, proves_checkpoint=True) if ours else None

    def read(self, file: File) -> Facts:
        if file.name != _METADATA:
            sharding = _sharding_from_rank_files(file) if file.name == _FIRST_RANKS_METADATA else None
            return Facts(format=FORMAT, item=file.folder.name, sharding=sharding)
        metadata = while_unchanged(file, _load)
        if megatron.wrote(file.folder, metadata.objects):
            facts = megatron.read_distributed(file.folder, metadata.tensors, metadata.objects, metadata.writers)
        else:
            are_all_ranks = _is_last_data_file(file.folder, metadata.writers - 1)
            facts = Facts(
                format=FORMAT, sharding=sharding_from_writers(metadata.tensors, metadata.writers, are_all_ranks)
            )
            transformers.add_fsdp_layout(facts, file.folder)
        facts.format, facts.item = FORMAT, file.folder.name
        return facts


@dataclass
class _Metadata:
    tensors: list[Tensor]
    objects: dict[str, dict[str, Any]]
    """For each entry that is no tensor, where it is stored."""
    writers: int
    """One more than the highest rank that wrote anything."""


class _Chunk(Slim):
    __slots__ = ("offsets", "sizes")


class _Index(Slim):
    __slots__ = ("fqn", "offset")


class _Place(Slim):
    __slots__ = ("length", "offset", "relative_path")


class _Size(Slim):
    @classmethod
    def of_call(cls, args: Any) -> Any:
        return args[0] if args else ()


_SLIM = {
    "torch.distributed.checkpoint.metadata.ChunkStorageMetadata": _Chunk,
    "torch.distributed.checkpoint.metadata.MetadataIndex": _Index,
    "torch.distributed.checkpoint.filesystem._StorageInfo": _Place,
    "torch.Size": _Size,
}


@without_garbage_collection()
def _load(file: File) -> _Metadata:
    limit = limits.DISTRIBUTED_METADATA_BYTES
    metadata = fields_of(pickles.load(file.read(limit), limit, _SLIM))
    entries = metadata.get("state_dict_metadata")
    if not isinstance(entries, dict):
        raise FormatError("not a distributed checkpoint's metadata: it has no `state_dict_metadata`")
    writers: dict[str, dict[Shape, int]] = defaultdict(dict)
    objects, storage = {}, fields_of(metadata.get("storage_data"))
    for index, place in storage.items():
        name, offset = field_of(index, "fqn"), field_of(index, "offset")
        path = field_of(place, "relative_path")
        if isinstance(name, str) and isinstance(path, str) and (rank := _DATA_FILE.match(path)):
            writers[name][() if offset is None else shape_of(offset)] = int(rank[1])
            if offset is None:
                objects[name] = {key: field_of(place, key) for key in _Place.__slots__}
    highest = max((rank for written in writers.values() for rank in written.values()), default=-1)
    limits.check(highest, limits.DEVICES, "devices")
    tensors = [
        _tensor(name, described, writers[name])
        for name, entry in entries.items()
        if isinstance(name, str) and "chunks" in (described := fields_of(entry))
    ]
    return _Metadata(tensors, objects, highest + 1)


def _dtype(properties: Any) -> str | None:
    state = properties.state if isinstance(properties, Inert) else None
    dtype = state[0] if isinstance(state, tuple) and state else fields_of(properties).get("dtype")
    return dtype_name(dtype.name) if isinstance(dtype, Inert) else None


def _tensor(name: str, described: dict[str, Any], writers: dict[Shape, int]) -> Tensor:
    shape = shape_of(described.get("size"))
    listed = described["chunks"] if isinstance(described["chunks"], list) else []
    chunks = {shape_of(field_of(one, "offsets")): shape_of(field_of(one, "sizes")) for one in listed}
    if not chunks or any(len(part) != len(shape) for chunk in chunks.items() for part in chunk):
        raise FormatError("a tensor's chunks do not fit its shape")
    found = Pieces.of(list(chunks), list(chunks.values()), [writers.get(offsets, UNKNOWN_WRITER) for offsets in chunks])
    return Tensor(name, shape, _dtype(described.get("properties")), found)


def _is_last_data_file(folder: Folder, rank: int) -> bool:
    """A rank with nothing to write leaves an empty file. Without those files, there may have been more ranks."""
    return _FIRST_DATA_FILE in folder.names and not folder.has(f"__{rank + 1}_0.distcp")


def _sharding_from_rank_files(first: File) -> Sharding:
    folder = first.folder
    ranks = sorted(int(name[1]) for name in map(_RANKS_METADATA.fullmatch, folder.names) if name)
    if ranks != list(range(len(ranks))) or folder.has(f"__{len(ranks)}_0.distcp"):
        raise FormatError("the checkpoint lacks the `.metadata` of some of its ranks")
    parts: dict[str, list[Tensor]] = defaultdict(list)
    for rank in ranks:
        for part in while_unchanged(first.sibling(f"__{rank}.metadata"), _load).tensors:
            part.pieces.writers[:] = rank
            parts[part.name].append(part)
    if any(len({part.shape for part in own}) > 1 for own in parts.values()):
        raise FormatError("its ranks have tensors of one name and other shapes")
    return sharding_from_holders(list(map(joined, parts.values())), len(ranks))
