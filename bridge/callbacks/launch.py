"""How a live training was started: its code, its command, its job and its rank."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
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


def own_command() -> list[str]:
    return sys.orig_argv or [sys.executable]


def launch_secrets(command: Sequence[str]) -> Secrets:
    """Those of the command and the environment, which an error may repeat without their names."""
    secrets = Secrets()
    secrets.learn_from_params({"command": list(command), **os.environ})
    return secrets


def redacted_words(command: Sequence[str], secrets: Secrets) -> list[str]:
    words: list[str] = secrets.params({"command": [os.path.basename(command[0]), *command[1:]]})["command"]
    return words


def launch_tags(command: Sequence[str], code: Path, secrets: Secrets) -> dict[str, Tag]:
    """`code` is a folder of the repository that it runs."""
    line = shlex.join(redacted_words(command, secrets))[:_COMMAND_CHARS]
    tags = {"command": line, JOB_TAG: os.environ.get("SLURM_JOB_ID"), **_git_state(code)}
    return {key: value for key, value in tags.items() if value}


def folder_of_the_code() -> Path:
    """The script's. For an installed program or a notebook, the current directory."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or sys.executable).absolute()
    return Path() if script.is_relative_to(sys.prefix) or "site-packages" in script.parts else script.parent


def _git_state(folder: Path) -> dict[str, str]:
    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=5)
        return done.stdout.decode(errors="replace").strip()

    state = {}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        state["git.commit"], branch = git("rev-parse", "HEAD", "--abbrev-ref", "HEAD").split()
        state["git.branch"] = "" if branch == "HEAD" else branch
        state["git.dirty"] = str(bool(git("status", "--porcelain", "--untracked-files=no"))).lower()
    return state
