"""W&B's samples of the machine's load, under MLflow's names and units where it has the same measure."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from bridge.model import Series
from bridge.model.points import by_key
from bridge.model.run import SAMPLE_KEY, SYSTEM_PREFIX
from bridge.recorded.wandb.start import OWN_KEYS, TIME, Start

_BYTES_IN_A_MEGABYTE = 1e6
# A pattern, MLflow's name, and how many of W&B's units make one of MLflow's.
_SAME_MEASURES = (
    (r"gpu\.(\d+)\.gpu", r"gpu_\1_utilization_percentage", 1),
    (r"gpu\.(\d+)\.memoryAllocated", r"gpu_\1_memory_usage_percentage", 1),
    (r"gpu\.(\d+)\.memoryAllocatedBytes", r"gpu_\1_memory_usage_megabytes", _BYTES_IN_A_MEGABYTE),
    (r"gpu\.(\d+)\.powerWatts", r"gpu_\1_power_usage_watts", 1),
    (r"gpu\.(\d+)\.powerPercent", r"gpu_\1_power_usage_percentage", 1),
    (r"memory|memory_percent", "system_memory_usage_percentage", 1),
    (r"disk|disk\.[/\\]\.usagePercent", "disk_usage_percentage", 1),
    (r"disk\.[/\\]\.usageGB", "disk_usage_megabytes", _BYTES_IN_A_MEGABYTE / 2**30),
    (r"network\.sent", "network_transmit_megabytes", _BYTES_IN_A_MEGABYTE),
    (r"network\.recv", "network_receive_megabytes", _BYTES_IN_A_MEGABYTE),
)
_REPEATS_A_GPU = "gpu.process."


def _name_and_divisor(key: str) -> tuple[str, float]:
    for pattern, name, divisor in _SAME_MEASURES:
        if found := re.fullmatch(pattern, key):
            return SYSTEM_PREFIX + found.expand(name), divisor
    return SYSTEM_PREFIX + re.sub(r"[^\w.-]", "_", key), 1


def system_metrics(starts: Sequence[Start]) -> dict[str, Series]:
    parts = []
    for stats in (start.stats for start in starts):
        times = np.full(stats.count, np.nan)
        if TIME in stats.columns:
            times[np.asarray(stats.columns[TIME].rows)] = stats.columns[TIME].values
        for key, (rows, values) in sorted(stats.columns.items()):
            if key not in OWN_KEYS and not key.startswith(_REPEATS_A_GPU):
                name, divisor = _name_and_divisor(key)
                samples = np.asarray(values) / divisor, times[np.asarray(rows)]
                parts.append(Series.of(name, np.zeros(len(rows)), *samples, step_key=SAMPLE_KEY))
    return {key: series.but(steps=np.arange(len(series))) for key, series in by_key(parts).items()}
