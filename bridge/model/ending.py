"""How a training ended."""

from __future__ import annotations

import re
from typing import Literal

from pydantic import BaseModel

Status = Literal["running", "finished", "killed", "failed"]
Reason = Literal[
    "exception", "out_of_memory", "interrupted", "time_limit", "preempted", "node_failure", "cancelled", "pruned"
]
REASON_TAG, MESSAGE_TAG = EXIT_TAGS = "exit.reason", "exit.message"
MESSAGE_CHARS = 500

_BARE = "exit status "
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|RESOURCE_EXHAUSTED|ResourceExhausted|can't allocate memory", re.I
)
_STOPPED_BY: dict[str, Reason] = {"KeyboardInterrupt": "interrupted", "TrialPruned": "pruned"}
_ERROR_LINE = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception|Interrupt|Exit|Pruned))(?::.*)?")


class Exit(BaseModel):
    """Why a training did not reach its end."""

    reason: Reason
    message: str | None = None
    """The last error line."""

    @classmethod
    def of_error(cls, kind: str, line: str) -> Exit:
        """`kind` is the name of the exception's class."""
        reason = _STOPPED_BY.get(kind) or ("out_of_memory" if _OUT_OF_MEMORY.search(line) else "exception")
        return cls(reason=reason, message=line or None)

    @classmethod
    def of_traceback(cls, text: str) -> Exit:
        lines = [line.rstrip() for line in text.splitlines() if line.strip()] or [""]
        error = next(filter(None, map(_ERROR_LINE.fullmatch, reversed(lines))), None)
        return cls.of_error(error[1], error[0]) if error else cls.of_error("", lines[-1].strip())

    @classmethod
    def of_status(cls, number: int) -> Exit:
        return cls(reason="exception", message=f"{_BARE}{number}")

    @property
    def is_bare(self) -> bool:
        """Nothing is known but a command's exit status."""
        return (self.message or "").startswith(_BARE)

    @property
    def status(self) -> Status:
        """A training fails by itself, and is killed from outside."""
        return "failed" if self.reason in ("exception", "out_of_memory") else "killed"

    def tags(self) -> dict[str, str]:
        return {REASON_TAG: self.reason} | ({MESSAGE_TAG: self.message} if self.message else {})
