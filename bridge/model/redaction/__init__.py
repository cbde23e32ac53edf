"""Keeps secrets on this machine. `Secrets` learns those of a run from all its files, and all that leaves passes it."""

from bridge.model.redaction.judging import MASK
from bridge.model.redaction.secrets import Secrets, redact, redacted_params, redacted_path, redacted_text

__all__ = ["MASK", "Secrets", "redact", "redacted_params", "redacted_path", "redacted_text"]
