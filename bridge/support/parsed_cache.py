"""Keeps what was parsed of large files, so that a later sync parses only what has changed.

A parser has not redacted anything yet, so each entry is encrypted, with a key that only a reader of the parsed file can
work out. That key also fails to open an entry which is damaged, or which was made of other content.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import struct
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from bridge.support import cache
from bridge.support.digests import digest

_log = logging.getLogger("runbridge")
_HEADER = struct.Struct("<Q12s")
"""The cursor and the nonce."""
_MOST_ENTRY_BYTES = 1 << 30
_TRIMS_PER_FILLING = 10
_written_since_trim = sys.maxsize  # so that the first save trims


def _folder() -> Path:
    return cache.folder() / "parsed-1"


def _room() -> int:
    return cache.most_bytes() - cache.most_bytes_of_entries()


@dataclass(frozen=True)
class ParsedCache:
    """Goes along to a worker, which uses the cache of its own machine. A fault of the cache is never an error."""

    version: str
    """The version of the code that parses. An entry of any other version is not used."""
    read_only: bool = False

    def cursor(self, name: str) -> int:
        """How many bytes of the file the entry covers; 0 where there is none."""
        with contextlib.suppress(OSError, struct.error), _open_own(_path(name)) as stream:
            return int(_HEADER.unpack(stream.read(_HEADER.size))[0])
        return 0

    def load(self, name: str, key: bytes) -> Any:
        """None unless it was saved with this key."""
        try:
            with _open_own(_path(name)) as stream:
                _, nonce = _HEADER.unpack(stream.read(_HEADER.size))
                value = pickle.loads(_cipher(key).decrypt(nonce, stream.read(), self.version.encode()))
        except Exception as error:
            _log.debug("the cache has nothing to go on from (%s)", type(error).__name__)
            return None
        if not self.read_only:
            with contextlib.suppress(OSError):
                _path(name).touch()
        return value

    def save(self, name: str, key: bytes, value: Any, cursor: int = 0) -> None:
        global _written_since_trim
        if self.read_only or not _room():
            return
        try:
            data, nonce = pickle.dumps(value, pickle.HIGHEST_PROTOCOL), os.urandom(12)
            if len(data) < min(_room(), _MOST_ENTRY_BYTES):
                data = _cipher(key).encrypt(nonce, data, self.version.encode())
                _replace(_path(name), [_HEADER.pack(cursor, nonce), data])
                _written_since_trim += len(data)
        except (OSError, RecursionError, MemoryError) as error:
            _log.debug("what was parsed cannot be cached: %r", error)
        if _written_since_trim > _room() // _TRIMS_PER_FILLING:  # listing the folder each time would be quadratic
            _written_since_trim = 0
            self.trim()

    def trim(self) -> None:
        """Removes the entries that were used longest ago, until the rest fit."""
        if self.read_only:
            return
        room, oldest, found = _room(), time.time() - cache.KEEP_SECONDS, []
        with contextlib.suppress(OSError):
            for path in _folder().iterdir():
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    found.append((status.st_mtime, status.st_size, path))
        for used, size, path in sorted(found, reverse=True):
            if (room := room - size) < 0 or used < oldest:
                with contextlib.suppress(OSError):
                    path.unlink()


def _cipher(key: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # most commands never need it

    return AESGCM(key)


def _path(name: str) -> Path:
    return _folder() / digest(name, length=32)


def _open_own(path: Path) -> IO[bytes]:
    """Unpickling runs code, so in a shared folder another user's entry is not believed."""
    stream = path.open("rb")
    if hasattr(os, "geteuid") and os.fstat(stream.fileno()).st_uid != os.geteuid():
        stream.close()
        raise PermissionError(f"{path} is another user's")
    return stream


def _replace(path: Path, parts: list[bytes]) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as stream:
            stream.writelines(parts)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
