"""The machine that a W&B run had, and the samples of its load."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge.formats.recorded.wandb.start import OWN_KEYS, TIME, Start
from bridge.formats.spellings import positive
from bridge.model import Hardware, Param, Run, Series, Tag
from bridge.model.points import by_key
from bridge.model.redaction import redacted_params
from bridge.model.run import SAMPLE_KEY, SYSTEM_PREFIX
from bridge.parsing.inert import fields_of

_SLURM_KEYS = ("job_id", "job_name", "job_partition", "array_job_id", "array_task_id")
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


def _text(value: Any) -> str | None:
    return (str(value) or None) if isinstance(value, str | int) else None


def _arguments(environment: dict[str, Any]) -> list[str]:
    arguments = environment.get("args")
    return list(map(str, arguments)) if isinstance(arguments, list) else []


def add_environment(run: Run, environment: dict[str, Any], software: dict[str, str]) -> None:
    slurm, git = fields_of(environment.get("slurm")), fields_of(environment.get("git"))
    gpus = environment.get("gpu_nvidia") or environment.get("gpu_devices")
    gpu = fields_of(gpus[0]) if isinstance(gpus, list) and gpus else {}
    run.hardware = Hardware(
        gpu_name=_text(environment.get("gpu")),
        gpu_count=positive(environment.get("gpu_count")),
        gpu_memory_bytes=positive(gpu.get("memoryTotal") or gpu.get("memory_total")),
        nodes=positive(slurm.get("job_num_nodes")),
    )
    # Redacted while they are still a list, in which a flag shows that the next word is a secret.
    arguments = redacted_params({"args": _arguments(environment)})["args"]
    found = {
        **{f"software.{name}": version for name, version in software.items()},
        "software.python": str(environment.get("python") or "").removeprefix("CPython "),
        "software.cuda": environment.get("cuda"),
        "software.cuda_of_driver": environment.get("cudaVersion"),
        "git.commit": git.get("commit"),
        "git.remote": git.get("remote"),
        "recorded.host": environment.get("host"),
        "recorded.arguments": " ".join(arguments),
        **{f"slurm.{key}": slurm.get(key) for key in _SLURM_KEYS},
    }
    tags: dict[str, Tag] = {key: text for key, value in found.items() if (text := _text(value))}
    run.tags |= tags | run.hardware.tags()
    run.owner = _text(environment.get("username"))
    if run.recording:
        run.recording.program = _text(environment.get("program"))


def launch_settings(environment: dict[str, Any]) -> dict[str, Param]:
    """The arguments and Slurm's variables, as they were given."""
    return {"args": _arguments(environment)} | {
        key: str(one) for key, one in fields_of(environment.get("slurm")).items()
    }


# W&B's samples of the machine's load, under MLflow's names and units where it has the same measure.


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
