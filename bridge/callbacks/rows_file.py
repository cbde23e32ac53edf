"""Appends to a record's file of rows, and shows other processes that the training is alive."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from bridge.support.words import cause_of

_log = logging.getLogger("runbridge")
_MOST_WAITING_LINES = 10_000
_open_files: weakref.WeakSet[RowsFile] = weakref.WeakSet()


def _lock(handle: int, only_look: bool = False) -> bool:
    """False where another holds the lock. A file system without locks never says so."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(handle, (fcntl.LOCK_SH if only_look else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_being_written(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return not _lock(file.fileno(), only_look=True)
    return False


class RowsFile:
    """It takes no lock of Python's, so a signal's handler, another thread and a forked child may all append."""

    def __init__(self, path: Path, most_waiting: int = _MOST_WAITING_LINES) -> None:
        """Raises FileExistsError if `path` is taken."""
        self.path, self._most_waiting = path, most_waiting
        self.lost_lines = 0
        self._waiting: deque[bytes] = deque()
        """What a full disk has not taken yet."""
        self._has_failed = False
        self._handle: int | None = self._open(os.O_CREAT | os.O_EXCL)
        _lock(self._handle)
        _open_files.add(self)

    def _open(self, flags: int = 0) -> int:
        return os.open(self.path, os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0) | flags, 0o666)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """After the end, and in a forked child, it is opened for each write."""
        if (handle := self._handle) is not None:
            yield handle
            return
        handle = self._open()
        try:
            yield handle
        finally:
            os.close(handle)

    def append(self, line: bytes) -> None:
        if len(self._waiting) < self._most_waiting:
            self._waiting.append(line)
        else:
            self.lost_lines += 1
        self._write_waiting()

    def _write_waiting(self) -> None:
        line = b""
        try:
            with self._opened() as handle, contextlib.suppress(IndexError):
                while line := self._waiting.popleft():
                    while line:
                        line = line[os.write(handle, line) :]
        except OSError as error:
            self._waiting.extendleft(filter(None, [line]))
            if not self._has_failed:
                _log.warning("runbridge: %s cannot be written, and training goes on: %s", self.path, cause_of(error))
            self._has_failed = True

    @property
    def is_whole(self) -> bool:
        return not (self.lost_lines or self._waiting)

    def make_durable(self) -> None:
        self.catch_up()
        with self._opened() as handle:
            os.fsync(handle)

    def catch_up(self) -> None:
        """Writes what has been waiting, and puts the file back where the training has emptied its folder."""
        self._write_waiting()
        if (old := self._handle) is not None and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(old, "rb", closefd=False) as source, open(self.path, "xb") as copy:
                source.seek(0)
                shutil.copyfileobj(source, copy)
            new = self._open()
            _lock(new)
            os.dup2(new, old, inheritable=False)
            os.close(new)

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            os.close(handle)

    def leave_to_the_parent(self) -> None:
        """A forked child shares the lock, and would hold it beyond the training's death."""
        self._waiting.clear()
        self.close()


def _after_fork() -> None:
    for file in list(_open_files):
        file.leave_to_the_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
