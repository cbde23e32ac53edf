"""The headers and index of safetensors weights. Only those that ranks wrote say anything of devices."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from bridge.adapters import pieces
from bridge.adapters.base import Adapter, Claim, Refusal, Role
from bridge.adapters.devices import dtype_name, positive, shape_of
from bridge.adapters.folders import in_any_checkpoint
from bridge.adapters.pieces import Piece, Tensor
from bridge.errors import CutShortError, FormatError
from bridge.model import Array, Facts, Sharding
from bridge.parsing import jsons, limits
from bridge.parsing.files import File, Folder, check_present
from bridge.parsing.inert import fields_of
from bridge.parsing.text import decode

FORMAT = "safetensors"
# Tokenised data and cached embeddings come in this format too.
_WEIGHTS = re.compile(r"model|adapter|lora|weights|consolidated|checkpoint|ckpt", re.IGNORECASE)
_OF_A_RANK = re.compile(r"shard-(\d{5})-model-\d+-of-\d+\.safetensors")
"""As torch.distributed.checkpoint names them, with ranks counted from 1."""
_BESIDE_A_WHOLE_COPY = "sharded"


class Safetensors(Adapter):
    patterns = ("*.safetensors", "*.safetensors.index.json")

    def claim(self, file: File) -> Claim | Refusal | None:
        if not _WEIGHTS.search(file.name):
            return Refusal("its name does not say that it holds a model's weights")
        claim = in_any_checkpoint(file, Role.WEIGHTS)
        if isinstance(claim, Claim) and claim.root == file.folder.path and file.folder.name == _BESIDE_A_WHOLE_COPY:
            return replace(claim, within=file.folder.parent.path) if _OF_A_RANK.fullmatch(file.name) else claim
        return claim

    def read(self, file: File) -> Facts:
        header = {} if file.suffix == ".json" else _header(file)
        sharding = _index(file) if file.suffix == ".json" else Sharding(arrays=_arrays(header))
        item = re.sub(r"(-\d+-of-\d+)?\.safetensors.*", "", file.name)
        facts = Facts(format=FORMAT, sharding=sharding, item=f"{file.folder.name}/{item}")
        if not (_OF_A_RANK.fullmatch(file.name) and _offsets(header)):
            return facts
        names = sorted(filter(_OF_A_RANK.fullmatch, file.folder.names))
        whole = _of_all_ranks(file.folder, names) if file.name == names[0] else None
        return Facts(format=FORMAT, sharding=whole, item=f"{file.folder.name}/model", as_released=facts)


def _index(file: File) -> Sharding:
    index = jsons.load_object(file)
    if not isinstance(index.get("weight_map"), dict):
        raise FormatError("not a safetensors index: it has no `weight_map` object")
    total = positive(fields_of(index.get("metadata")).get("total_size"))
    return Sharding(arrays=[Array(name=name) for name in index["weight_map"]], recorded_bytes=total)


def _header(file: File) -> dict[str, Any]:
    start = file.part(0, 64)
    check_present(start)
    length = int.from_bytes(start[:8], "little")
    if len(start) > 8 and start[8:9] != b"{":
        raise FormatError("not a safetensors file: no JSON header follows its length")
    limits.check(length, limits.SAFETENSORS_HEADER_BYTES, "a safetensors header's size")
    if 8 + length > file.size:
        raise CutShortError("the safetensors header is cut short")
    return fields_of(jsons.parse(decode(file.part(8, length))))


def _arrays(header: dict[str, Any]) -> list[Array]:
    return [_array(name, fields_of(entry)) for name, entry in header.items() if name != "__metadata__"]


def _offsets(header: dict[str, Any]) -> dict[str, Any]:
    """Where in the whole tensor each of a rank's pieces lies."""
    text = fields_of(header.get("__metadata__")).get("DCP_SHARDING_INFO")
    return fields_of(jsons.parse(text)) if isinstance(text, str) else {}


def _of_all_ranks(folder: Folder, names: list[str]) -> Sharding:
    tensors: dict[str, Tensor] = {}
    ranks = [max(int(name.split("-")[1]) - 1, 0) for name in names]
    for name, rank in zip(names, ranks, strict=True):
        offsets = _offsets(header := _header(folder.file(name)))
        for array in _arrays(header):
            start, sizes = shape_of(fields_of(offsets.get(array.name)).get("saved_offsets")), array.shape or ()
            tensor = tensors.setdefault(array.name, Tensor(array.name, sizes, array.dtype))
            if not len(start) == len(sizes) == len(tensor.shape):
                raise FormatError("a tensor's pieces do not fit its shape")
            tensor.shape = tuple(max(end, at + size) for end, at, size in zip(tensor.shape, start, sizes, strict=True))
            tensor.pieces.append(Piece(start, sizes, rank))
    return pieces.as_written(list(tensors.values()), max(ranks) + 1, are_all_ranks=len(set(ranks)) > max(ranks))


def _array(name: str, entry: dict[str, Any]) -> Array:
    offsets = shape_of(entry.get("data_offsets"))
    if len(offsets) != 2 or offsets[1] < offsets[0]:
        raise FormatError("a tensor's `data_offsets` are not a start and an end")
    shape, dtype = shape_of(entry.get("shape")), dtype_name(str(entry.get("dtype")))
    return Array(name=name, shape=shape, dtype=dtype, bytes=offsets[1] - offsets[0])
