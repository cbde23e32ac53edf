"""How a live training was started: its code, its command, its job and its rank."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from bridge.formats.spellings import positive
from bridge.model import Tag
from bridge.model.job import JOB_TAG
from bridge.model.redaction import Secrets

_COMMAND_CHARS = 1000
# The innermost launcher first: torchrun, the kinds of MPI, and srun.
_RANKS_AND_SIZES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def rank_and_world_size() -> tuple[int, int]:
    """Asks only a library that is initialised already, so that no backend is started. Else asks the launcher."""
    if _is_initialized("torch.distributed"):
        return sys.modules["torch.distributed"].get_rank(), sys.modules["torch.distributed"].get_world_size()
    if _is_initialized("jax.distributed"):
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    for rank, size in _RANKS_AND_SIZES:
        if os.environ.get(rank, "").isdecimal():
            return int(os.environ[rank]), positive(os.environ.get(size)) or 1
    return 0, 1


def _is_initialized(module: str) -> bool:
    return bool(getattr(sys.modules.get(module), "is_initialized", lambda: False)())


def _command() -> list[str]:
    program, *arguments = sys.orig_argv or [sys.executable]
    return [os.path.basename(program), *arguments]


def launch_secrets() -> Secrets:
    """Those of the command and the environment, which an error may repeat without their names."""
    secrets = Secrets()
    secrets.learn_from_params({"command": _command(), **os.environ})
    return secrets


def launch_tags(secrets: Secrets) -> dict[str, Tag]:
    words = secrets.params({"command": _command()})["command"]
    tags = {
        "command": shlex.join(words)[:_COMMAND_CHARS],
        "git.commit": _commit(),
        JOB_TAG: os.environ.get("SLURM_JOB_ID"),
    }
    return {key: value for key, value in tags.items() if value}


def _commit() -> str | None:
    """The commit of the script's repository. For an installed program or a notebook, the current directory's."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or sys.executable).absolute()
    is_installed = script.is_relative_to(sys.prefix) or "site-packages" in script.parts
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", "." if is_installed else str(script.parent), "rev-parse", "--verify", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return None
