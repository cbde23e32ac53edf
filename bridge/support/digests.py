"""Digests. Trackers store these, so the method must never change."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def digest(*parts: Any, length: int = 16) -> str:
    """Takes anything that JSON can hold."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def short(*parts: Any) -> str:
    return digest(*parts, length=8)


def md5_of(content: bytes) -> str:
    """The checksum that storage services list."""
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
