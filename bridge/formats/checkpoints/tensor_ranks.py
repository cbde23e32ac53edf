"""Works out which ranks held a distributed checkpoint's tensors. Its files only say which rank wrote each piece."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bridge.formats.checkpoints.arrays import size_in_bytes, sized_array
from bridge.model import Array, Sharding
from bridge.model.weights import is_optimizers
from bridge.parsing import limits
from bridge.parsing.frames import Indexes

Shape = tuple[int, ...]
UNKNOWN_WRITER = -1

_OPTIMIZER_STATES = ("step", "exp_avg", "exp_avg_sq")
_EMBEDDING = re.compile(r"(^|\.)(\w*emb\w*|wte|shared)\.weight$")
_OUTPUT_LAYER = re.compile(r"(^|\.)(lm_head|output|output_layer|head)\.weight$")


@dataclass
class Pieces:
    """The pieces of one tensor. Each array has a row for each piece."""

    offsets: Indexes
    sizes: Indexes
    writers: Indexes
    """UNKNOWN_WRITER where the files do not say."""

    @classmethod
    def of(cls, offsets: Sequence[Shape], sizes: Sequence[Shape], writers: Sequence[int]) -> Pieces:
        return cls(*(np.array(column, dtype=np.int64) for column in (offsets, sizes, writers)))

    @property
    def ranks(self) -> set[int]:
        """The ranks that wrote a piece."""
        return set(self.writers.tolist())

    def take(self, which: Sequence[int]) -> Pieces:
        return Pieces(self.offsets[list(which)], self.sizes[list(which)], self.writers[list(which)])


@dataclass
class Tensor:
    name: str
    shape: Shape
    dtype: str | None
    pieces: Pieces

    @property
    def bytes(self) -> int | None:
        return size_in_bytes(self.shape, self.dtype)

    @property
    def splits(self) -> Shape:
        return tuple(len(set(offsets)) for offsets in self.pieces.offsets.T.tolist())

    @property
    def largest_piece(self) -> Shape:
        return tuple(self.pieces.sizes.max(axis=0).tolist())

    def bytes_by_writer(self, pieces: Pieces | None = None) -> dict[int, int]:
        pieces, each = pieces or self.pieces, size_in_bytes((), self.dtype) or 0
        written: dict[int, int] = defaultdict(int)
        for writer, sizes in zip(pieces.writers.tolist(), pieces.sizes.tolist(), strict=True):
            written[writer] += each * math.prod(sizes)
        return written

    def unplaced(self) -> Array:
        return sized_array(self.name, self.shape, self.dtype)

    def in_its_pieces(self) -> Array:
        """With its splits, but on no devices."""
        return self.unplaced().model_copy(update={"splits": self.splits, "largest_shard": self.largest_piece})


def joined(parts: Sequence[Tensor]) -> Tensor:
    """One tensor, from what each rank lists of it."""
    columns = zip(*((one.pieces.offsets, one.pieces.sizes, one.pieces.writers) for one in parts), strict=True)
    return replace(parts[0], pieces=Pieces(*map(np.concatenate, columns)))


def rank_names(count: int) -> tuple[str, ...]:
    limits.check(count, limits.DEVICES, "devices")
    return tuple(map(str, range(count)))


def sharding_from_holders(tensors: list[Tensor], ranks: int) -> Sharding:
    """For files in which each rank lists all that it holds, copies too."""
    names = rank_names(ranks)
    arrays = [_placed_on_writers(tensor, names) for tensor in tensors]
    return Sharding(arrays=_with_ties_marked(arrays), devices=ranks)


def sharding_from_writers(tensors: list[Tensor], writers: int, are_all_ranks: bool) -> Sharding:
    """For files that have one copy of each piece, from any rank that held it.

    Whole tensors from several ranks may be copies or pipeline stages. But where most of the bytes are split over all
    ranks, or all ranks share parameters, there are no stages, and every rank has a piece of every tensor.
    """
    names = rank_names(writers)
    spanning = {tensor.name for tensor in tensors if _spans_all_ranks(tensor, writers)}
    sizes = {tensor.name: tensor.bytes or 0 for tensor in tensors}
    has_no_stages = 2 * sum(sizes[name] for name in spanning) > sum(sizes.values())
    has_no_stages = has_no_stages or _all_share_parameters(tensors, writers)
    arrays = []
    for tensor in tensors:
        array = _placed_on_writers(tensor, names) if tensor.name in spanning else tensor.in_its_pieces()
        if has_no_stages and not array.devices and (tensor.pieces.sizes == tensor.pieces.sizes[0]).all():
            array.devices = names
        arrays.append(array)
    sharding = Sharding(arrays=_with_ties_marked(arrays), devices_at_least=writers or None)
    if are_all_ranks and writers:
        sharding.devices, sharding.worked_out = writers, ["devices"]
    return sharding


def _spans_all_ranks(tensor: Tensor, ranks: int) -> bool:
    """Whether each rank wrote a piece, but for those to which an uneven split left nothing."""
    writers = tensor.pieces.ranks
    if UNKNOWN_WRITER in writers or tensor.bytes is None:
        return False
    sizes = zip(tensor.shape, tensor.largest_piece, strict=True)
    return len(writers) == ranks or any(shard < size and shard == -(-size // ranks) for size, shard in sizes)


def _all_share_parameters(tensors: list[Tensor], ranks: int) -> bool:
    """Whether all ranks are one pipeline stage. Ranks that wrote optimizer states of one parameter share a stage."""
    by_parameter: dict[str, set[int]] = defaultdict(set)
    for tensor in tensors:
        parameter, _, state = tensor.name.rpartition(".")
        if is_optimizers(parameter) and state in _OPTIMIZER_STATES:
            by_parameter[parameter].update(tensor.pieces.ranks)
    groups = {frozenset(writers) for writers in by_parameter.values()}
    stage = {0}
    while joining := {group for group in groups if not stage.isdisjoint(group)}:
        stage.update(*joining)
        groups -= joining
    return stage == set(range(ranks))


def _placed_on_writers(tensor: Tensor, ranks: tuple[str, ...]) -> Array:
    array, written = tensor.in_its_pieces(), tensor.bytes_by_writer()
    if array.bytes is not None:
        held = tuple(written[rank] for rank in range(len(ranks)))
        array.devices, array.uneven = ranks, None if set(held) == {array.bytes_per_device} else held
    return array


def _with_ties_marked(arrays: list[Array]) -> list[Array]:
    """An output layer that is the embedding is saved under both names."""
    embeddings, outputs = ([one for one in arrays if name.search(one.name)] for name in (_EMBEDDING, _OUTPUT_LAYER))
    alike = {array.shape for array in embeddings} & {array.shape for array in outputs}
    for array in embeddings + outputs:
        array.may_be_tied = array.shape in alike
    return arrays
