"""Runs functions in a separate process that ends with its parent, even where the parent is killed.

`multiprocessing` would not do: it imports the caller's main script again, and its workers outlive a SIGKILL.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeoutError
from typing import IO, Any, TypeVar, cast

T = TypeVar("T")
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from bridge.support.child import serve; serve(sys.argv[1])"


class ChildError(Exception):
    """The process ended, or did not answer in time."""


class Child:
    """Several threads may call at once; each call gets its own thread on the other side."""

    def __init__(self, env: Mapping[str, str] | None = None, scratch: str = "") -> None:
        """`scratch` becomes the working directory, and is removed at the end."""
        self._scratch = scratch
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, scratch, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
            cwd=scratch or None,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._ids = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        self._ended = False
        threading.Thread(target=self._receive, daemon=True).start()

    def call(self, function: Callable[..., T], *args: Any, timeout: float | None = None) -> T:
        future: Future[T] = Future()
        call_id = next(self._ids)
        self._waiting[call_id] = future
        try:
            if self._ended:
                raise BrokenPipeError
            _send(cast(IO[bytes], self._process.stdin), self._sending, (call_id, function, args))
        except (OSError, ValueError):
            raise ChildError("the helper process has ended") from None
        try:
            return future.result(timeout)
        except FutureTimeoutError:
            if future.done():
                raise
            raise ChildError(f"no answer within {timeout:.0f} s") from None

    def _receive(self) -> None:
        with contextlib.suppress(Exception), cast(IO[bytes], self._process.stdout) as replies:
            while True:
                self._settle(*pickle.load(replies))
        self._ended = True
        while self._waiting:
            self._waiting.popitem()[1].set_exception(ChildError("the helper process ended unexpectedly"))

    def _settle(self, call_id: int, trace: str | None, result: Any) -> None:
        future = self._waiting.pop(call_id)
        if trace is None:
            future.set_result(result)
        else:
            result.__cause__ = ChildError(trace)
            future.set_exception(result)

    def close(self) -> None:
        if self._process.returncode is None:
            _kill_group(self._process.pid)
            self._process.wait()
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _send(stream: IO[bytes], lock: threading.Lock, message: Any) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    with lock:
        stream.write(data)
        stream.flush()


def _kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)


def serve(scratch: str) -> None:
    """The child's main loop. It ends, with all that it has started, when the parent's pipe closes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A library that prints or prompts must not touch the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lock = threading.Lock()

    def answer(call_id: int, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        try:
            _send(replies, lock, (call_id, None, function(*args)))
        except BaseException as error:
            is_ours = type(error).__module__ == "bridge.errors"  # another kind may not survive pickling
            sendable = error if is_ours else RuntimeError(f"{type(error).__name__}: {error}")
            _send(replies, lock, (call_id, traceback.format_exc(), sendable))

    try:
        while True:
            threading.Thread(target=answer, args=pickle.load(requests), daemon=True).start()
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        _kill_group(os.getpid())
