"""Notices an error or a SIGTERM in time to record it, without changing how the process ends."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import cast

from bridge.formats.spellings import positive
from bridge.model import Exit

_NEAR_THE_TIME_LIMIT_SECONDS = 120


def exit_of(error: BaseException) -> Exit:
    kind = type(error).__name__
    if isinstance(error, SystemExit) and not error.code:
        return Exit(reason="interrupted", message=kind)
    text = " ".join(str(error).split())
    return Exit.of_error(kind, f"{kind}: {text}" if text else kind)


def exit_by_sigterm() -> Exit:
    """The signal does not say why it was sent, so one that comes near SLURM's end time counts as the time limit."""
    limit = positive(os.environ.get("SLURM_JOB_END_TIME")) or 0
    is_due = abs(limit - time.time()) < _NEAR_THE_TIME_LIMIT_SECONDS
    return Exit(reason="time_limit" if is_due else "interrupted", message="SIGTERM")


def _installed_handler(number: int) -> int | None:
    """The address of the handler that is really in force; None for the default. Python knows only its own."""
    getsig = ctypes.pythonapi["PyOS_getsig"]
    getsig.restype = ctypes.c_void_p
    return cast(int | None, getsig(number))


def _pythons_handler() -> int | None:
    """All handlers that are written in Python share one address. It is learnt from a signal that does nothing."""
    if not hasattr(signal, "SIGURG") or _installed_handler(signal.SIGURG) is not None:
        return None
    signal.signal(signal.SIGURG, lambda *_: None)
    try:
        return _installed_handler(signal.SIGURG)
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL)


def _is_left_to_python() -> bool:
    """False where native code handles SIGTERM, as JAX does to save a checkpoint on preemption."""
    return (installed := _installed_handler(signal.SIGTERM)) is None or installed == _pythons_handler()


class SigtermWatch:
    """Handles SIGTERM ahead of the process's own handler. Beside a native one, or in a thread, it does nothing.

    It calls `before_death` if the signal is about to end the process, and `before_own_handler` if it has a handler.
    """

    def __init__(self, before_death: Callable[[], None], before_own_handler: Callable[[], None]) -> None:
        self._before_death, self._before_own_handler = before_death, before_own_handler
        self._previous, self._pid = signal.getsignal(signal.SIGTERM), os.getpid()
        self._is_on = True
        with contextlib.suppress(ValueError):
            if self._previous not in (signal.SIG_IGN, None) and _is_left_to_python():
                signal.signal(signal.SIGTERM, self._handle)

    def end(self) -> None:
        self._is_on = False  # a handler that came later may go on calling this one
        with contextlib.suppress(ValueError):
            if signal.getsignal(signal.SIGTERM) == self._handle and _is_left_to_python():
                signal.signal(signal.SIGTERM, self._previous)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_ours = self._is_on and os.getpid() == self._pid  # a forked worker inherits the handler
        is_outermost = signal.getsignal(number) == self._handle and _is_left_to_python()
        # If a later handler called this one, that handler decides whether the process ends.
        if callable(self._previous) or not is_outermost:
            if is_ours:
                self._before_own_handler()
            if callable(self._previous):
                self._previous(number, frame)
            return
        try:
            if is_ours:
                signal.signal(number, lambda *_: None)  # a launcher and a scheduler may each send one
                if hasattr(signal, "SIGCHLD"):  # torch raises an error when the signal takes its data loaders too
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                self._before_death()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
