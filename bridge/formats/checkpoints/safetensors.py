"""The headers and index of safetensors weights. Only those that ranks wrote say anything of devices.

A rank with nothing to write leaves no trace, so the number of devices may be too low. Weights that are saved both whole
and in pieces count once.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import CutShortError, FormatError
from bridge.formats.checkpoints.arrays import dtype_name, shape_of
from bridge.formats.checkpoints.tensor_ranks import Pieces, Tensor, joined, sharding_from_writers
from bridge.formats.folders import in_any_checkpoint
from bridge.formats.spellings import positive
from bridge.model import Array, Facts, Sharding
from bridge.parsing import jsons, limits
from bridge.parsing.files import File, check_present, is_url
from bridge.parsing.inert import fields_of
from bridge.parsing.resuming import while_unchanged
from bridge.parsing.text import decode

FORMAT = "safetensors"
# Tokenised data and cached embeddings come in this format too.
_WEIGHTS_NAME = re.compile(r"model|adapter|lora|weights|consolidated|checkpoint|ckpt", re.IGNORECASE)
_RANKS_FILE = re.compile(r"shard-(\d{5})-model-\d+-of-\d+\.safetensors")
"""As torch.distributed.checkpoint names them, with ranks counted from 1."""
_RANK_FILES_FOLDER = "sharded"
"""Where they lie when the folder above has a consolidated copy."""


class Safetensors(Adapter):
    patterns = ("*.safetensors", "*.safetensors.index.json")

    def claim(self, file: File) -> Claim | Refusal | None:
        if not _WEIGHTS_NAME.search(file.name):
            return Refusal("its name does not say that it holds a model's weights")
        claim = in_any_checkpoint(file, Role.WEIGHTS)
        if isinstance(claim, Claim) and claim.root == file.folder.path and file.folder.name == _RANK_FILES_FOLDER:
            return replace(claim, within=file.folder.parent.path) if _RANKS_FILE.fullmatch(file.name) else claim
        return claim

    def read(self, file: File) -> Facts:
        header = None if file.suffix == ".json" else _header(file)
        sharding = Sharding(arrays=header.arrays) if header else _index(file)
        item = re.sub(r"(-\d+-of-\d+)?\.safetensors.*", "", file.name)
        facts = Facts(format=FORMAT, sharding=sharding, item=f"{file.folder.name}/{item}")
        if not (header and header.offsets):
            return facts
        names = sorted(filter(_RANKS_FILE.fullmatch, file.folder.names))
        whole = _sharding_from_rank_files(list(map(file.sibling, names))) if file.name == names[0] else None
        return Facts(format=FORMAT, sharding=whole, item=f"{file.folder.name}/model")


class _Header(NamedTuple):
    arrays: list[Array]
    offsets: dict[str, Any]
    """In a rank's file: where in the whole tensor each of its pieces lies."""


def _index(file: File) -> Sharding:
    index = jsons.load_object(file)
    if not isinstance(index.get("weight_map"), dict):
        raise FormatError("not a safetensors index: it has no `weight_map` object")
    total = positive(fields_of(index.get("metadata")).get("total_size"))
    return Sharding(arrays=[Array(name=name) for name in index["weight_map"]], recorded_bytes=total)


def _header(file: File) -> _Header:
    """Only a remote header is cached: on a disk, it is as quick to read as the cache."""
    return while_unchanged(file, _parsed_header) if is_url(file.path) else _parsed_header(file)


def _parsed_header(file: File) -> _Header:
    start = file.part(0, 64)
    check_present(start)
    length = int.from_bytes(start[:8], "little")
    if len(start) > 8 and start[8:9] != b"{":
        raise FormatError("not a safetensors file: no JSON header follows its length")
    limits.check(length, limits.SAFETENSORS_HEADER_BYTES, "a safetensors header's size")
    if 8 + length > file.size:
        raise CutShortError("the safetensors header is cut short")
    header = fields_of(jsons.parse(decode(file.part(8, length))))
    offsets = fields_of(header.pop("__metadata__", None)).get("DCP_SHARDING_INFO")
    is_of_a_rank = _RANKS_FILE.fullmatch(file.name) and isinstance(offsets, str)
    arrays = [_array(name, fields_of(entry)) for name, entry in header.items()]
    return _Header(arrays, fields_of(jsons.parse(str(offsets))) if is_of_a_rank else {})


def _sharding_from_rank_files(files: list[File]) -> Sharding:
    parts: dict[str, list[Tensor]] = defaultdict(list)
    ranks = [max(int(file.name.split("-")[1]) - 1, 0) for file in files]
    for (arrays, offsets), rank in zip(map(_header, files), ranks, strict=True):
        for array in arrays:
            start, sizes = shape_of(fields_of(offsets.get(array.name)).get("saved_offsets")), array.shape or ()
            if any(len(start) != len(shape) for shape in (sizes, *(one.shape for one in parts[array.name][:1]))):
                raise FormatError("a tensor's pieces do not fit its shape")
            ends = tuple(map(sum, zip(start, sizes, strict=True)))
            parts[array.name].append(Tensor(array.name, ends, array.dtype, Pieces.of([start], [sizes], [rank])))
    tensors = [
        replace(joined(own), shape=tuple(map(max, zip(*(one.shape for one in own), strict=True))))
        for own in parts.values()
    ]
    return sharding_from_writers(tensors, max(ranks) + 1, are_all_ranks=len(set(ranks)) > max(ranks))


def _array(name: str, entry: dict[str, Any]) -> Array:
    offsets = shape_of(entry.get("data_offsets"))
    if len(offsets) != 2 or offsets[1] < offsets[0]:
        raise FormatError("a tensor's `data_offsets` are not a start and an end")
    shape, dtype = shape_of(entry.get("shape")), dtype_name(str(entry.get("dtype")))
    return Array(name=name, shape=shape, dtype=dtype, bytes=offsets[1] - offsets[0])
