"""Devices and counts, which each framework spells in its own way."""

from __future__ import annotations

import re
from typing import Any

from bridge.parsing.cells import whole

_ACCELERATORS = {"cuda": "gpu", "rocm": "gpu", "tfrt_cpu": "cpu", "xla": None, "auto": None}


def accelerator(device: Any) -> str | None:
    """`gpu` for `cuda:0`, `cpu` for `TFRT_CPU_0`, `tpu` for `TPU_0(process=0)`."""
    match = re.match(r"[a-z]+(_[a-z]+)*", device.lower()) if isinstance(device, str) else None
    return _ACCELERATORS.get(match[0], match[0]) if match else None


def positive(value: Any) -> int | None:
    """A count; None for `-1`, `"auto"` and their like."""
    found = whole(value)
    return found if found is not None and found > 0 else None
