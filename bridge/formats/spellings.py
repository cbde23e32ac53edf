"""Devices, counts, tags and versions, which each framework spells in its own way."""

from __future__ import annotations

import re
from typing import Any

from bridge.model import Param, Tag
from bridge.model.live_names import LiveNames
from bridge.parsing.cells import whole

LIGHTNING_NAMES = LiveNames(separator="/")
LIGHTNING_STEP_KEY = "trainer/global_step"

_ACCELERATORS = {"cuda": "gpu", "rocm": "gpu", "tfrt_cpu": "cpu", "xla": None, "auto": None}


def accelerator(device: Any) -> str | None:
    """`gpu` for `cuda:0`, `cpu` for `TFRT_CPU_0`, `tpu` for `TPU_0(process=0)`."""
    match = re.match(r"[a-z]+(_[a-z]+)*", device.lower()) if isinstance(device, str) else None
    return _ACCELERATORS.get(match[0], match[0]) if match else None


def positive(value: Any) -> int | None:
    """A count; None for `-1`, `"auto"` and their like."""
    found = whole(value)
    return found if found is not None and found > 0 else None


# The tags and versions that many frameworks' settings give.


def comparison_tags(params: dict[str, Param], **candidates: tuple[str, ...]) -> dict[str, Tag]:
    """For each tag, the first of its candidate params that names something."""
    tags: dict[str, Tag] = {}
    for tag, keys in candidates.items():
        value = next((params[key] for key in keys if params.get(key) and isinstance(params[key], str | list)), None)
        if value:
            tags[tag] = value if isinstance(value, str) else ",".join(map(str, value))
    return tags


def batch_size_tag(size: int | None) -> dict[str, Tag]:
    return {"global_batch_size": size} if size else {}


def software(package: str, version: Any) -> dict[str, str]:
    """For `Facts.software`. Empty where a file has anything but text for the version."""
    return {package: version} if isinstance(version, str) else {}
