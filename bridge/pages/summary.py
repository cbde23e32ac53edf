"""A training's size, machines and speed in one line. Each part is one of its tags."""

from __future__ import annotations

from bridge.model import Run, Sharding
from bridge.model.findings import DEVICE_HOURS_TAG, LOST_TAG
from bridge.model.sharding import PARALLEL_SIZES
from bridge.parsing.cells import number, whole
from bridge.support.words import counted, duration_text, size_text

_SEPARATOR = " \u00b7 "
_MAGNITUDES = ((10**12, "T"), (10**9, "B"), (10**6, "M"))


def summary_line(run: Run, separator: str = _SEPARATOR) -> str:
    """With what the files record, and no more."""
    parts = [
        parameters_text(run),
        _machines(run),
        _parallelism(run.sharding),
        *_state(run),
        *_speed(run),
        _restarts(run),
    ]
    return separator.join(filter(None, parts))


def worked_out_text(run: Run) -> str:
    """Names the line's figures that no file states."""
    sharding = run.sharding or Sharding()
    names = ["parameters"] if "parameters" in sharding.worked_out else []
    shown = ("devices", *PARALLEL_SIZES, "bytes_weights", "bytes_optimizer", "bytes_per_device")
    known = (name for name in shown if run.tags.get(f"sharding.{name}", 1) != 1)
    return ", ".join(names + [name.replace("_", " ") for name in known if sharding.basis(name) == "worked out"])


def parameters_text(run: Run) -> str:
    total, dtype = whole(run.tags.get("parameters.total")), str(run.tags.get("parameters.dtype", ""))
    if total is None:
        return dtype
    rounded = next((f"{total / unit:.3g} {name}" for unit, name in _MAGNITUDES if total >= 0.9995 * unit), f"{total:,}")
    return f"{rounded} parameters" + (dtype and f" in {dtype}")


def _machines(run: Run) -> str:
    hardware, sharding = run.hardware, run.sharding or Sharding()
    nodes, devices = hardware.nodes or 1, sharding.devices or hardware.world_size
    name = hardware.gpu_name or hardware.accelerator
    memory = f" ({size_text(hardware.gpu_memory_bytes)})" if hardware.gpu_memory_bytes else ""

    def so_many(count: int) -> str:
        return f"{count:,} x {name}{memory}" if name else counted(count, "device")

    if nodes > 1 and (per_node := devices // nodes if devices and devices % nodes == 0 else hardware.gpu_count):
        return f"{nodes:,} nodes x {so_many(per_node)}"
    if devices or hardware.gpu_count:
        return so_many(devices or hardware.gpu_count or 0)
    if sharding.devices_at_least:
        return f"at least {so_many(sharding.devices_at_least)}"
    return f"{name}{memory}" if name else ""


def _parallelism(sharding: Sharding | None) -> str:
    """Sizes of 1 are left out."""
    if sharding is None:
        return ""
    data, shards = sharding.data_parallel, sharding.data_shards or 1
    sizes = {"data": data // shards if data else None, "fsdp": shards}
    sizes |= {name.partition("_")[0]: getattr(sharding, name) for name in PARALLEL_SIZES if name != "data_parallel"}
    if not any(size and size > 1 for size in sizes.values()):
        sizes = dict(sharding.mesh)
    product = " x ".join(f"{name} {size}" for name, size in sizes.items() if size and size > 1)
    how = f"ZeRO-{sharding.zero_stage}" if sharding.zero_stage else sharding.strategy
    return ", ".join(filter(None, [None if how == "fsdp" and shards > 1 else how, product]))


def _state(run: Run) -> list[str]:
    """As saved: gradients and activations are no part of it."""
    size = {key.removeprefix("sharding.bytes_"): whole(value) for key, value in run.tags.items() if "bytes_" in key}
    kinds = [f"{size_text(size[kind])} {kind}" for kind in ("weights", "optimizer") if size.get(kind)]
    exact, most = size.get("per_device"), size.get("per_device_at_most")
    per_device = f"{size_text(exact)} per device" if exact else f"at most {size_text(most)} per device" if most else ""
    return [" + ".join(kinds), per_device]


def _speed(run: Run) -> list[str]:
    peak, seconds, tokens, mfu = (
        number(run.tags.get(f"performance.{name}"))
        for name in ("peak_memory_bytes", "step_seconds", "tokens_per_second_per_device", "mfu")
    )
    capacity = run.hardware.gpu_memory_bytes
    return [
        f"peak {size_text(whole(peak))}" + (f" of {size_text(capacity)}" if capacity else "") if peak else "",
        f"{seconds:.3g} s per step" if seconds else "",
        f"{tokens:,.0f} tokens/s per device" if tokens else "",
        f"{mfu:.3g}% MFU" if mfu else "",
    ]


def _restarts(run: Run) -> str:
    restarts, causes = whole(run.tags.get("restarts")), str(run.tags.get("restarts.causes", ""))
    named = ", ".join(dict.fromkeys(causes.replace("_", " ").split(",")))
    return counted(restarts, "restart") + (named and f" ({named})") if restarts else ""


def cost_text(run: Run) -> str:
    hours, lost = (number(run.tags.get(tag)) for tag in (DEVICE_HOURS_TAG, LOST_TAG))
    parts = [hours and f"{hours_text(hours)} device hours", lost and f"{duration_text(lost)} lost"]
    return ", ".join(str(part) for part in parts if part)


def hours_text(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
