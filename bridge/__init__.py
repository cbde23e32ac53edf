"""Sync training output folders into MLflow or Weights & Biases, exactly once.

What this module exports is public, with `bridge.callbacks` and `bridge.testing`. Nothing else is.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.adapters import Adapter, Claim, Refusal, Role
    from bridge.api import diff, read, resend, retract, status, sync, tables, verify
    from bridge.callbacks.loop import record
    from bridge.commands.results import Report, Standing, SyncResult, VerifyResult
    from bridge.errors import (
        CutShortError,
        FileStoreError,
        FormatError,
        KeyDeletedError,
        KeyTakenError,
        RunbridgeError,
        TerminalError,
        TransientError,
        UsageError,
    )
    from bridge.model import Array, Attachment, Exit, Facts, Hardware, Ignored, Precision, Run, Series, Sharding
    from bridge.pages.differences import Differences
    from bridge.parsing.files import File
    from bridge.sinks import Destination, Handover, Limits, Lineage, NewRun, RemoteRun, Sink, Update

__all__ = [
    "Adapter",
    "Array",
    "Attachment",
    "Claim",
    "CutShortError",
    "Destination",
    "Differences",
    "Exit",
    "Facts",
    "File",
    "FileStoreError",
    "FormatError",
    "Handover",
    "Hardware",
    "Ignored",
    "KeyDeletedError",
    "KeyTakenError",
    "Limits",
    "Lineage",
    "NewRun",
    "Precision",
    "Refusal",
    "RemoteRun",
    "Report",
    "Role",
    "Run",
    "RunbridgeError",
    "Series",
    "Sharding",
    "Sink",
    "Standing",
    "SyncResult",
    "TerminalError",
    "TransientError",
    "Update",
    "UsageError",
    "VerifyResult",
    "diff",
    "read",
    "record",
    "resend",
    "retract",
    "status",
    "sync",
    "tables",
    "verify",
]
_HOMES = "errors model parsing.files adapters sinks commands.results callbacks.loop pages.differences api"
"""The lightest first."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a name at its first use, so that a training pays only for what it uses."""
        for home in _HOMES.split() if name in __all__ else ():
            if found := getattr(import_module(f"bridge.{home}"), name, None):
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'bridge' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
