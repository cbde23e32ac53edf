"""Completes a run's sharding with what follows from its files together, and tags the run with it."""

from __future__ import annotations

import math

from bridge.model import Facts, Run, Sharding
from bridge.model.parallelism import sizes_in, sizes_of
from bridge.model.weights import add_kinds, parameters_by_dtype
from bridge.parsing import limits
from bridge.parsing.cells import whole
from bridge.reading.layout import joined_sharding, without_whole_copies

_TOTAL, _DTYPE = "parameters.total", "parameters.dtype"
_WITHOUT_STAGES = ("ddp", "dp", "fsdp")


def add_figures(run: Run, ranked: list[Facts]) -> None:
    """Runs after the run's id is settled, since the id must not depend on what is worked out here."""
    ranked = without_whole_copies(ranked)
    given, sharding = sizes_in(run.params), joined_sharding(ranked)
    if sharding is None and given.keys() & {"tensor_parallel", "pipeline_parallel"}:
        sharding = Sharding(devices=run.hardware.world_size)
    batches = {whole(value) for key, value in run.params.items() if key.rpartition(".")[2] == "global_batch_size"}
    if len(batches) == 1 and (batch := batches.pop() or 0) > 0:
        run.tags.setdefault("global_batch_size", batch)
    if sharding is None:
        return
    _add_sizes(sharding, given)
    _place_what_every_device_has(sharding)
    _add_parameters(run, sharding, ranked)
    if (nodes := run.hardware.nodes) and nodes > 1 and sharding.devices and sharding.devices % nodes == 0:
        sharding.devices_per_node = sharding.devices // nodes
    run.sharding = sharding
    run.tags = {key: value for key, value in run.tags.items() if not key.startswith("sharding.")} | sharding.tags()
    if sharding.unknown and (sharding.devices or sharding.devices_at_least or sharding.bytes is None):
        run.notes.append(f"the files do not record {', or '.join(sharding.unknown)}")


def _add_sizes(sharding: Sharding, given: dict[str, int]) -> None:
    is_the_only_mesh = math.prod(sharding.mesh.values()) == sharding.devices
    for name, size in ((sizes_of(sharding.mesh) if is_the_only_mesh else {}) | given).items():
        if getattr(sharding, name) is None:
            setattr(sharding, name, size)
            if name not in given:
                sharding.worked_out.append(name)
    # Experts are spread over the data-parallel ranks, so they are no further factor.
    factors = sharding.tensor_parallel, sharding.pipeline_parallel, sharding.context_parallel
    per_replica = math.prod(size or 1 for size in factors)
    are_known = None not in factors[:2] or sharding.strategy in (*_WITHOUT_STAGES, "deepspeed", "megatron")
    if sharding.data_parallel is None and are_known and sharding.devices and sharding.devices % per_replica == 0:
        sharding.data_parallel = sharding.devices // per_replica
        sharding.worked_out.append("data_parallel")


def _place_what_every_device_has(sharding: Sharding) -> None:
    """Without pipeline stages or experts, each device holds one piece of each array."""
    has_no_stages = sharding.pipeline_parallel == 1 or sharding.strategy in _WITHOUT_STAGES
    unplaced = [array for array in sharding.arrays if array.splits is not None and not (array.devices or array.on_host)]
    if unplaced and has_no_stages and (sharding.expert_parallel or 1) == 1 and sharding.devices:
        devices = tuple(map(str, range(min(sharding.devices, limits.DEVICES))))
        for array in unplaced:
            if array.bytes == (array.bytes_per_device or 0) * math.prod(array.splits or ()):
                array.devices = devices


def _add_parameters(run: Run, sharding: Sharding, ranked: list[Facts]) -> None:
    add_kinds(sharding.arrays)
    by_dtype = parameters_by_dtype(sharding.arrays)
    if _has_several_models(sharding, ranked) or any("adapter" in facts.item for facts in ranked):
        by_dtype.clear()
    if by_dtype:
        run.tags.setdefault(_DTYPE, by_dtype.most_common(1)[0][0])
        if _TOTAL not in run.tags:
            run.tags[_TOTAL] = by_dtype.total()
            sharding.worked_out.append("parameters")
    sharding.parameters, sharding.dtype = whole(run.tags.get(_TOTAL)), str(run.tags.get(_DTYPE, "")) or None


def _has_several_models(sharding: Sharding, ranked: list[Facts]) -> bool:
    """Weights in several items may be one model in two formats, or a model and its critic."""
    items = {facts.item for facts in ranked if facts.sharding and facts.sharding.arrays}
    with_weights = {array.name.partition(".")[0] for array in sharding.arrays if array.kind == "weights"}
    return len(items) > 1 and len(with_weights) > 1
