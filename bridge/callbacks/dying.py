"""Notices an error or a SIGTERM in time to record it, without changing how the process ends."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable
from types import FrameType

from bridge.adapters.devices import positive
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


class SigtermWatch:
    """Handles SIGTERM ahead of the process's own handler. Outside the main thread, it does nothing.

    It calls `before_death` if the signal is about to end the process, and `before_own_handler` if it has a handler.
    """

    def __init__(self, before_death: Callable[[], None], before_own_handler: Callable[[], None]) -> None:
        self._before_death, self._before_own_handler = before_death, before_own_handler
        self._previous, self._pid = signal.getsignal(signal.SIGTERM), os.getpid()
        self._is_on = True
        if self._previous not in (signal.SIG_IGN, None):
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, self._handle)

    def end(self) -> None:
        self._is_on = False  # a handler that came later may go on calling this one
        if signal.getsignal(signal.SIGTERM) == self._handle:
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, self._previous)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_ours = self._is_on and os.getpid() == self._pid  # a forked worker inherits the handler
        is_outermost = signal.getsignal(number) == self._handle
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
