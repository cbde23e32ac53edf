"""Describes the hardware and software of a live training."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Sequence
from typing import Any

import psutil
import pynvml

from bridge.formats.spellings import accelerator, positive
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


def gpus_in_sight() -> Hardware:
    """For `runbridge run`, which cannot know which of them the command uses."""
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            return _gpus_by_nvml()
        finally:
            pynvml.nvmlShutdown()
    return Hardware()


def _gpus_by_nvml() -> Hardware:
    gpus = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(gpus) if visible is None else min(len(gpus), len(set(visible.split(",")) - {"", "-1"}))
    if not count:
        return Hardware()
    kinds = {(pynvml.nvmlDeviceGetName(gpu), pynvml.nvmlDeviceGetMemoryInfo(gpu).total) for gpu in gpus}
    name, memory = kinds.pop() if len(kinds) == 1 else (None, None)
    driver = pynvml.nvmlSystemGetDriverVersion()
    return Hardware(accelerator="gpu", gpu_count=count, gpu_name=name, gpu_memory_bytes=memory, gpu_driver=driver)


def host_tags() -> dict[str, int]:
    """The CPUs that this process may use, and the machine's memory."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {"hardware.cpu.count": cpus, "hardware.memory_bytes": psutil.virtual_memory().total}


def software() -> dict[str, str]:
    """The libraries that the training has loaded."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    versions["cuda"] = getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None)
    return {"python": platform.python_version()} | {name: str(found) for name, found in versions.items() if found}
