"""A run's figures from all its files together: its sharding and size, its speed and its restarts."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from bridge.link.training import UNKNOWN_CAUSE
from bridge.model import Array, Facts, Run, Series, Sharding
from bridge.model.job import JOB_TAG, Gauge
from bridge.model.parallelism import sizes_in, sizes_of
from bridge.model.points import History
from bridge.model.sharding import LIVE_ITEM
from bridge.model.weights import add_kinds, parameters_by_dtype, without_containers
from bridge.parsing import limits
from bridge.parsing.cells import whole

_TOTAL, _DTYPE = "parameters.total", "parameters.dtype"
_WITHOUT_STAGES = ("ddp", "dp", "fsdp")
M = TypeVar("M", bound=BaseModel)
_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.1, 100
_DIGITS, _ABSURD = 6, 1e18
_MOST_CAUSES = 20


def add_figures(run: Run, ranked: list[Facts]) -> None:
    """Runs after the run's id is settled, since the id must not depend on what is worked out here."""
    ranked = _without_whole_copies(_with_one_layout(ranked, run))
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


# What several files say about a model's layout, as one Sharding.


def first_known(parts: list[M]) -> M:
    """Each field from the first part that knows it."""
    whole = parts[0].model_copy()
    for part in parts[1:]:
        for name, value in part:
            if getattr(whole, name) is None or (getattr(whole, name) in ((), [], {}) and value):
                setattr(whole, name, value)
    return whole


def _first_with(field: str, parts: list[Sharding]) -> Sharding:
    return next((part for part in parts if getattr(part, field) is not None), parts[0])


def _with_one_layout(ranked: list[Facts], run: Run) -> list[Facts]:
    """The live model and a checkpoint have the same weights. The checkpoint has more, if it knows their places."""
    layouts = [
        (facts.item == LIVE_ITEM, facts.sharding) for facts in ranked if facts.sharding and facts.sharding.arrays
    ]
    live = next((layout for is_live, layout in layouts if is_live), None)
    if live is None:
        return ranked
    placed = [layout for is_live, layout in layouts if not is_live and _has_placement(layout)]
    agrees = any(_is_on_the_same_devices(layout, live) for layout in placed)
    if placed and not agrees:
        run.notes.append("the last checkpoint lies on other devices than the live model did, so the live one is shown")

    def is_left_out(facts: Facts) -> bool:
        if facts.item == LIVE_ITEM:
            return agrees or facts.sharding is not live
        return not agrees and bool(facts.sharding and facts.sharding.arrays)

    return [facts.model_copy(update={"sharding": None}) if is_left_out(facts) else facts for facts in ranked]


def _is_on_the_same_devices(saved: Sharding, live: Sharding) -> bool:
    splitting = [sorted(size for size in one.mesh.values() if size > 1) for one in (saved, live)]
    return saved.devices in (None, live.devices) and (not saved.mesh or splitting[0] == splitting[1])


def _without_whole_copies(ranked: list[Facts]) -> list[Facts]:
    """Weights that were gathered into one file, beside the pieces that the devices held, would count twice."""
    layouts = [facts.sharding for facts in ranked if facts.sharding]
    placed = {_own_name(array) for layout in layouts for array in layout.arrays if array.splits is not None}
    items_with_placement = {facts.item for facts in ranked if facts.sharding and _has_placement(facts.sharding)}

    def is_copy(facts: Facts) -> bool:
        names = set(map(_own_name, facts.sharding.arrays)) if facts.sharding else set()
        return bool(names) and facts.item not in items_with_placement and names <= placed

    return [facts.model_copy(update={"sharding": None}) if is_copy(facts) else facts for facts in ranked]


def _has_placement(sharding: Sharding) -> bool:
    return any(array.splits is not None for array in sharding.arrays)


def _own_name(array: Array) -> str:
    return without_containers(array.name)


def joined_sharding(ranked: list[Facts]) -> Sharding | None:
    """`ranked` has the most trusted file first."""
    parts = [(facts.item, facts.sharding) for facts in ranked if facts.sharding]
    if not parts:
        return None
    items: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for item, sharding in parts:
        for array in sharding.arrays:
            items[item][array.name].append(array)
    one_folder = len({item.rpartition("/")[0] for item in items}) == 1
    whole = first_known([sharding for _, sharding in parts])
    whole.worked_out = [name for name, _ in whole if name in _first_with(name, [one for _, one in parts]).worked_out]
    whole.arrays = []
    for item, arrays in sorted(items.items()):
        label = item.rpartition("/")[2] if one_folder else item.replace("/", ".")
        prefix = f"{label}." if len(items) > 1 else ""
        for name, copies in sorted(arrays.items()):
            whole.arrays.append(first_known(copies))
            whole.arrays[-1].name = prefix + name
    if len(items) > 1:
        whole.recorded_bytes = None  # one item's total
    return whole


# How fast a training ran and how often it was started again, as tags to sort runs by.


def add_performance(run: Run, ranked: list[Facts], printed: History) -> None:
    """`printed` has the curves of a console log that better files made needless."""
    for facts in ranked:
        for key, gauge in facts.gauges.items():
            series = (printed.get(key) if facts.job else None) or run.metrics.get(key)
            if series and (figure := _figure(series, gauge)) is not None:
                run.tags.setdefault(f"performance.{gauge.figure}", figure)


def _figure(series: Series, gauge: Gauge) -> float | int | None:
    values = series.values[(series.values >= 0) & (series.values < _ABSURD)]
    if gauge.figure == "peak_memory_bytes":
        return round(float(values.max()) * gauge.scale) if len(values) else None
    # The first steps compile, and fill caches.
    steady = values[min(max(int(len(values) * _WARM_UP_SHARE), 1), _LONGEST_WARM_UP) :]
    return float(f"{np.median(steady, overwrite_input=True) * gauge.scale:.{_DIGITS}g}") if len(steady) else None


def add_restarts(run: Run, ranked: list[Facts], causes: list[str]) -> None:
    if job_id := next((facts.job.id for facts in ranked if facts.job and facts.job.id), None):
        run.tags.setdefault(JOB_TAG, job_id)
    if causes:
        run.tags["restarts"] = len(causes)
    if set(causes) - {UNKNOWN_CAUSE}:
        run.tags["restarts.causes"] = ",".join(causes[-_MOST_CAUSES:])
