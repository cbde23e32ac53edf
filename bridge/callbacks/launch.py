"""How a live training was started: its code, its command and its job."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from bridge.model import Param, Tag
from bridge.model.job import JOB_TAG
from bridge.model.redaction import Redactor

_COMMAND_CHARS = 1000


def launch_tags(params: Mapping[str, Param]) -> dict[str, Tag]:
    """`params` are not redacted, so that a secret is found under whatever flag it was given."""
    program, *arguments = sys.orig_argv or [sys.executable]
    words = Redactor(params).params({"command": [os.path.basename(program), *arguments]})["command"]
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
