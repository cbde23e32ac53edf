"""Sees to it that the command gets each signal once, whether it was sent to runbridge alone or to the whole job."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from bridge.running.channels import Channel

ORDERS_TO_STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
PASSED_ON = (*ORDERS_TO_STOP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
_WITNESS = ("/bin/sh", "-c", "ulimit -c 0; echo; exec cat")
_WITNESS_SECONDS = 0.1
_LONGEST_STOP_SECONDS = 900
"""A command that runs on for longer has not been stopped by the signal."""


class Signals:
    """Ctrl-C, `kill` of a group and a scheduler reach the command by themselves, and a second signal might cut its last
    checkpoint short. Nothing tells whom else a signal went to. So an idle process waits beside the command: if that
    witness dies of the signal, the command has had it too.
    """

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = channels
        self._last_stop: tuple[int, float] | None = None

    def __enter__(self) -> Signals:
        self._arrived, self._wake_up = os.pipe()
        os.set_blocking(self._wake_up, False)
        signal.set_wakeup_fd(self._wake_up)
        # One that is ignored, as under nohup, stays so for the command.
        numbers = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
        self._handlers: dict[int, Any] = {
            number: signal.signal(number, lambda *_: None) for number in (*numbers, signal.SIGWINCH, signal.SIGCHLD)
        }
        self._call_a_witness()
        return self

    def __exit__(self, *_: object) -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        os.close(self._arrived)
        os.close(self._wake_up)
        self._witness.communicate()

    def _call_a_witness(self) -> None:
        self._witness = subprocess.Popen(_WITNESS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, bufsize=0)
        assert self._witness.stdout
        self._witness.stdout.read(1)

    def pass_on_until_the_end_of(self, process: subprocess.Popen[bytes]) -> int:
        while process.poll() is None:
            for number in self._next():
                if number == signal.SIGWINCH:
                    for channel in self._channels:
                        channel.follow_the_size()
                if number == signal.SIGWINCH or (number in PASSED_ON and not self._has_reached(process, number)):
                    with contextlib.suppress(PermissionError):
                        process.send_signal(number)
        if select.select([self._arrived], [], [], 0)[0]:
            self._next()  # the one that ended it
        return process.returncode

    def _next(self) -> bytes:
        numbers = os.read(self._arrived, 256)
        for number in (number for number in numbers if number in ORDERS_TO_STOP):
            self._last_stop = number, time.monotonic()
        return numbers

    def _has_reached(self, process: subprocess.Popen[bytes], number: int) -> bool:
        try:
            status = self._witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        self._witness.communicate()
        self._call_a_witness()
        with contextlib.suppress(ProcessLookupError):
            return status == -number and os.getpgid(process.pid) == os.getpgrp()
        return True

    def last_order_to_stop(self) -> int | None:
        is_recent = self._last_stop and time.monotonic() - self._last_stop[1] < _LONGEST_STOP_SECONDS
        return self._last_stop[0] if self._last_stop and is_recent else None

    def wait_for(self, keeper: Connection) -> None:
        """Until the keeper has synced. A further order to stop ends the wait, and the keeper goes on alone."""
        while keeper.fileno() not in select.select([keeper.fileno(), self._arrived], [], [])[0]:
            if any(number in ORDERS_TO_STOP for number in self._next()):
                return


def die_by(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
