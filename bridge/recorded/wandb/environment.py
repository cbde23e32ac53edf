"""The machine and the launch, from a fixed list of fields: the others hold addresses, serial numbers and tokens."""

from __future__ import annotations

from typing import Any

from bridge.adapters.devices import positive
from bridge.model import Hardware, Param, Run, Tag
from bridge.model.redaction import redacted_params

_SLURM_KEYS = ("job_id", "job_name", "job_partition", "array_job_id", "array_task_id")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    return (str(value) or None) if isinstance(value, str | int) else None


def _arguments(environment: dict[str, Any]) -> list[str]:
    arguments = environment.get("args")
    return list(map(str, arguments)) if isinstance(arguments, list) else []


def add_environment(run: Run, environment: dict[str, Any], software: dict[str, str]) -> None:
    slurm, git = _mapping(environment.get("slurm")), _mapping(environment.get("git"))
    gpus = environment.get("gpu_nvidia") or environment.get("gpu_devices")
    gpu = _mapping(gpus[0]) if isinstance(gpus, list) and gpus else {}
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
        "software.cuda": environment.get("cudaVersion") or environment.get("cuda"),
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
        key: str(one) for key, one in _mapping(environment.get("slurm")).items()
    }
