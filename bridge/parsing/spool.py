"""Holds the content of many files in one nameless temporary file, which goes with its last reader."""

from __future__ import annotations

import contextlib
import io
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import IO, Any


class Spool:
    def __init__(self) -> None:
        self._content, self._lock = tempfile.TemporaryFile(), threading.RLock()  # noqa: SIM115
        self._spans: dict[Hashable, tuple[int, int]] = {}
        weakref.finalize(self, self._content.close)

    def __contains__(self, name: Hashable) -> bool:
        return name in self._spans

    @contextlib.contextmanager
    def adding(self, name: Hashable) -> Iterator[IO[bytes]]:
        """To write one file's content to. Its position is the size of all files so far."""
        with self._lock:
            start = self._content.seek(0, io.SEEK_END)
            try:
                yield self._content
            except BaseException:
                self._content.truncate(start)
                raise
            self._spans[name] = start, self._content.tell() - start

    def size_of(self, name: Hashable) -> int:
        return self._spans[name][1]

    def open(self, name: Hashable) -> IO[bytes]:
        return io.BufferedReader(_Window(self, *self._spans[name]))

    def read_at(self, start: int, length: int) -> bytes:
        with self._lock:
            self._content.seek(start)
            return self._content.read(length)


class _Window(io.RawIOBase):
    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self._start, self._size, self._at = spool, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read_at(self._start + self._at, max(min(len(buffer), self._size - self._at), 0))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
