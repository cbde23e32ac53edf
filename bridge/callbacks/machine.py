"""Describes the machine and the objects of a live training."""

from __future__ import annotations

import dataclasses
import os
import platform
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any

from bridge.adapters.devices import accelerator, positive
from bridge.model import Hardware

_LIBRARIES = (
    "torch",
    "transformers",
    "accelerate",
    "peft",
    "trl",
    "deepspeed",
    "datasets",
    "lightning",
    "numpy",
    "pytorch_lightning",
    "jax",
    "flax",
    "optax",
)
_DEEPEST = 12


def hardware(device: Any, world_size: int, per_node: int | None = None, nodes: int | None = None) -> Hardware:
    local_processes = positive(os.environ.get("LOCAL_WORLD_SIZE")) or (1 if world_size == 1 else None)
    found = Hardware(
        accelerator=accelerator(device.type),
        world_size=world_size,
        nodes=nodes or (world_size // local_processes if local_processes else None),
    )
    if device.type == "cuda":
        import torch

        properties = torch.cuda.get_device_properties(device)
        found.gpu_name, found.gpu_memory_bytes = properties.name, properties.total_memory
        found.gpu_count = per_node or local_processes
    return found


def hardware_holding(arrays: Sequence[Any], processes: int) -> Hardware:
    """For a loop of one's own, where only the model's arrays show the device."""
    if arrays and hasattr(arrays[0], "requires_grad"):
        return hardware(arrays[0].device, processes)
    found = Hardware(world_size=processes)
    if arrays and hasattr(arrays[0], "devices"):
        device = next(iter(arrays[0].devices()))
        found.accelerator = accelerator(device.platform)
        if device.platform == "gpu":
            found.gpu_name, found.gpu_count = device.device_kind, sys.modules["jax"].local_device_count()
    return found


def software() -> dict[str, str]:
    """The libraries that the training has loaded."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    versions["cuda"] = getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None)
    return {"python": platform.python_version()} | {name: str(found) for name, found in versions.items() if found}


def plain_data(value: Any, depth: int = 0) -> Any:
    """An object of any other kind goes by its class, since its repr may change from one process to the next."""
    if isinstance(value, Enum):
        return plain_data(value.value, depth)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, PurePath) or type(value).__name__ in ("dtype", "device"):
        return str(value)
    if isinstance(value, Namespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = _attributes(value)
    if depth < _DEEPEST and isinstance(value, Mapping):
        return {str(key): plain_data(child, depth + 1) for key, child in value.items()}
    if depth < _DEEPEST and isinstance(value, Sequence | set) and not isinstance(value, bytes):
        return [plain_data(child, depth + 1) for child in (sorted(value, key=str) if isinstance(value, set) else value)]
    if getattr(value, "shape", None) == ():
        return value.item()
    kind = value if hasattr(value, "__qualname__") else type(value)
    return f"{kind.__module__}.{kind.__qualname__}"


def _attributes(value: Any) -> dict[str, Any]:
    if hasattr(value, "__dict__"):
        return dict(vars(value))
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}  # it has slots
