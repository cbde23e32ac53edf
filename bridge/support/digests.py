"""Digests. Trackers store these, so the method must never change."""

from __future__ import annotations

import hashlib
import json
import math
from typing import IO, Any

_AS_JSON = json.JSONEncoder(sort_keys=True, default=str).encode  # `json.dumps` would make an encoder for each call


def digest(*parts: Any, length: int = 16) -> str:
    """Takes anything that JSON can hold."""
    return hashlib.sha256(_AS_JSON(parts).encode()).hexdigest()[:length]


def short(*parts: Any) -> str:
    return digest(*parts, length=8)


def md5_of(content: bytes) -> str:
    """The checksum that storage services list."""
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def md5_of_stream(stream: IO[bytes], most_bytes: float = math.inf) -> str:
    md5 = hashlib.md5(usedforsecurity=False)
    while block := stream.read(int(min(most_bytes, 1 << 20))):
        md5.update(block)
        most_bytes -= len(block)
    return md5.hexdigest()
