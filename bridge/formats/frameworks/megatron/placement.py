"""Which ranks hold the tensors of a Megatron checkpoint.

Its pieces follow neither devices nor copies: each layer is a piece of a stacked tensor, and data-parallel ranks share
the writing of what they all hold. But a writer does hold its piece, so it shows the stage and the tensor rank.

The layout allows for tied embeddings, experts, uneven stages and the flat distributed optimizer. There is no figure per
device without the parallel sizes, with stages but no world size, with `--use-tp-pp-dp-mapping`, or where a distributed
optimizer was saved in the shapes of the weights. The older `mp_rank_*` format gives only params and sizes.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

from bridge.formats.checkpoints.tensor_ranks import UNKNOWN_WRITER, Pieces, Tensor, rank_names
from bridge.model import Array

_FLAT_OPTIMIZER = "optimizer.distributed."
_STACKED_LAYERS = re.compile(r"(^|\.)layers\.(?!\d)")
_EXPERTS = re.compile(r"\.experts\.")
_PARAMETER_ALIGNMENT = 64


@dataclass(frozen=True)
class Ranks:
    """In Megatron's order: tensor ranks are neighbours, and the pipeline stages lie furthest apart."""

    count: int
    tensor: int
    pipeline: int
    experts: int | None
    expert_tensor: int
    divides_optimizer: bool | None

    @cached_property
    def per_stage(self) -> int:
        return self.count // self.pipeline


def is_flat_optimizer(tensor: Tensor) -> bool:
    return _FLAT_OPTIMIZER in tensor.name and len(tensor.shape) == 1


def placed(tensors: list[Tensor], ranks: Ranks) -> list[Array]:
    names = rank_names(ranks.count)

    @cache
    def in_stages(stages: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(name for at, name in enumerate(names) if at // ranks.per_stage in stages)

    # A last stage that computes with the embedding has a copy of it, which is not saved.
    has_output_layer = any(tensor.name.endswith("output_layer.weight") for tensor in tensors)
    ends_with_embedding = not has_output_layer or any("mtp." in tensor.name for tensor in tensors)
    arrays = []
    for tensor in tensors:
        arrays.append(array := tensor.unplaced())
        if array.bytes is None or UNKNOWN_WRITER in tensor.pieces.ranks:
            continue
        if is_flat_optimizer(tensor):
            _place_flat_optimizer(array, tensor, names)
        elif splits := _splits(tensor, ranks):
            by_stage = _bytes_by_stage(tensor, ranks)
            array.splits = splits.with_stages(len(by_stage))
            if ends_with_embedding and tensor.name.endswith("word_embeddings.weight"):
                by_stage[ranks.pipeline - 1] = max(by_stage.values())
            stages = tuple(sorted(by_stage))
            array.devices = in_stages(stages)
            each = [by_stage[stage] // splits.within_a_stage for stage in stages]
            if set(each) != {array.bytes_per_device}:
                array.uneven = tuple(size for size in each for _ in range(ranks.per_stage))
    return arrays


def _place_flat_optimizer(array: Array, tensor: Tensor, names: tuple[str, ...]) -> None:
    """Each rank holds just what it wrote."""
    held = tensor.bytes_by_writer(_without_padding(tensor.pieces))
    array.devices, array.uneven = names, tuple(held[rank] for rank in range(len(names)))
    array.splits = (len(held),)
    array.largest_shard = (max(array.uneven) * tensor.shape[0] // (array.bytes or 1),)


@dataclass
class _Splits:
    by_axis: list[int]
    is_stacked: bool
    within_a_stage: int = 1

    def split(self, axis: int, pieces: int) -> None:
        self.by_axis[axis] = pieces
        self.within_a_stage *= pieces

    def with_stages(self, stages: int) -> tuple[int, ...]:
        return (stages, *self.by_axis[1:]) if self.is_stacked else tuple(self.by_axis)


def _splits(tensor: Tensor, ranks: Ranks) -> _Splits | None:
    """None where the files leave it open."""
    if "optimizer." in tensor.name and ranks.divides_optimizer is not False:
        return None  # saved in the shapes of the weights, but held in flat slices
    splits = _Splits([1] * len(tensor.shape), bool(tensor.shape and _STACKED_LAYERS.search(tensor.name)))
    first_axis, tensor_ranks = int(splits.is_stacked), ranks.tensor
    if _EXPERTS.search(tensor.name):
        if ranks.experts is None or first_axis >= len(tensor.shape):
            return None
        splits.split(first_axis, ranks.experts)
        first_axis, tensor_ranks = first_axis + 1, ranks.expert_tensor
    # Gate and up projection are two pieces on one device too. What all tensor ranks have, the first of them writes.
    if (tensor.pieces.writers % tensor_ranks).any():
        axes = [axis for axis, pieces in enumerate(tensor.splits) if pieces > 1 and axis >= first_axis]
        if len(axes) != 1:
            return None
        splits.split(axes[0], tensor_ranks)
    return splits


def _bytes_by_stage(tensor: Tensor, ranks: Ranks) -> Counter[int]:
    by_stage = Counter[int]()
    for writer, size in tensor.bytes_by_writer().items():
        by_stage[writer // ranks.per_stage] += size
    return by_stage


def _without_padding(pieces: Pieces) -> Pieces:
    """A parameter begins at an aligned offset. A small piece that does not is padding, or another rank's remainder."""
    offsets, sizes, writers = pieces.offsets[:, 0].tolist(), pieces.sizes[:, 0].tolist(), pieces.writers.tolist()
    kept: list[int] = []
    before = None
    for piece in sorted(range(len(offsets)), key=offsets.__getitem__):
        goes_on = bool(kept) and kept[-1] == before and writers[kept[-1]] != writers[piece]
        if offsets[piece] % _PARAMETER_ALIGNMENT == 0 or sizes[piece] >= _PARAMETER_ALIGNMENT or goes_on:
            kept.append(piece)
        before = piece
    return pieces.take(kept)
