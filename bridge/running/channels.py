"""Carries the command's output to where it would have gone, unchanged, and hands a copy to the record."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import termios
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

_PIPE_BYTES, _TERMINAL_BYTES = 1 << 20, 1 << 12
"""As much as one read can give."""
_GATHERING_SECONDS = 0.004
_INPUT_MODES, _OUTPUT_MODES, _LOCAL_MODES, _SPECIAL_KEYS = 0, 1, 3, 6


def open_channels() -> list[Channel]:
    """One for stdout and stderr where they go to the same place, which keeps their order."""
    if os.path.sameopenfile(1, 2):
        return [Channel((1, 2))]
    return [Channel((1,)), Channel((2,))]


class Channel:
    """A pipe, or a pseudo-terminal where the stream is a terminal."""

    def __init__(self, streams: tuple[int, ...]) -> None:
        self.streams, self._target = streams, streams[0]
        self._is_a_terminal = os.isatty(self._target)
        self._keepers_end, self.commands_end = os.openpty() if self._is_a_terminal else os.pipe()
        if self._is_a_terminal:
            modes = termios.tcgetattr(self._target)
            modes[_OUTPUT_MODES] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(self.commands_end, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self.commands_end)
            self.follow_the_size()
        self.capacity = _TERMINAL_BYTES
        with contextlib.suppress(OSError, AttributeError):  # only a pipe on Linux can be widened
            self.capacity = fcntl.fcntl(self.commands_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def follow_the_size(self) -> None:
        if self._is_a_terminal:
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self.commands_end, termios.TIOCSWINSZ, size)

    def close_the_commands_end(self) -> None:
        os.close(self.commands_end)

    def close_the_keepers_end(self) -> None:
        os.close(self._keepers_end)

    def fileno(self) -> int:
        return self._keepers_end

    def pass_on(self) -> bytes:
        """Forwards one read, and returns it. Empty at the end of the output, and once its reader has gone."""
        try:
            data = os.read(self._keepers_end, _PIPE_BYTES)
        except OSError:  # a pseudo-terminal signals its end with EIO
            data = b""
        self.follow_the_modes()
        rest = memoryview(data)
        try:
            while rest:
                try:
                    rest = rest[os.write(self._target, rest) :]
                except BlockingIOError:
                    select.select([], [self._target], [])
        except BrokenPipeError:
            return b""
        except OSError:  # a full disk, or a terminal that has hung up
            pass
        return data

    def follow_the_modes(self) -> None:
        """A program such as `top` sets its keyboard up through its output."""
        if self._is_a_terminal:
            with contextlib.suppress(termios.error):
                modes: list[Any] = termios.tcgetattr(self._keepers_end)
                if modes != self._modes:
                    self._modes, real = modes, termios.tcgetattr(self._target)
                    real[_OUTPUT_MODES] = modes[_OUTPUT_MODES] | (real[_OUTPUT_MODES] & termios.OPOST)
                    for part in (_INPUT_MODES, _LOCAL_MODES, _SPECIAL_KEYS):
                        real[part] = modes[part]
                    termios.tcsetattr(self._target, termios.TCSANOW, real)


class Relay:
    def __init__(self, channels: Sequence[Channel], keep: Callable[[Channel, bytes], None]) -> None:
        self._open, self._keep = list(channels), keep
        self._ended, self._end = os.pipe()
        self._drained = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def drain(self) -> None:
        """Returns once all is through that the command had written when it ended."""
        os.close(self._end)
        self._drained.wait()

    def serve_stragglers(self) -> None:
        """A process that the command left running may go on printing, and would die of a closed pipe."""
        self._thread.join()

    def _run(self) -> None:
        left = 2 * _PIPE_BYTES  # once the command has ended, any more is from a process that it left running
        try:
            while self._open and left > 0 and (ready := _readable(*self._open, self._ended)) != [self._ended]:
                chunks = self._pass_on()
                for channel, data in chunks:
                    self._keep(channel, data)
                left -= sum(len(data) for _, data in chunks) if self._ended in ready else 0
                # Waking up for each line would slow a talkative command down.
                if all(len(data) < channel.capacity // 2 for channel, data in chunks):
                    time.sleep(_GATHERING_SECONDS)
            for channel in self._open:
                channel.follow_the_modes()
        finally:
            self._drained.set()
        while self._open and _readable(*self._open):
            self._pass_on()

    def _pass_on(self) -> list[tuple[Channel, bytes]]:
        """Stderr is read first and kept last, so that no row comes after the error that followed it."""
        chunks = [(one, one.pass_on()) for one in self._open[::-1] if select.select([one], [], [], 0)[0]]
        for channel in (channel for channel, data in chunks if not data):
            self._open.remove(channel)
            channel.close_the_keepers_end()  # the command then meets a closed pipe, as it would have
        return [(channel, data) for channel, data in chunks[::-1] if data]


def _readable(*ends: Channel | int) -> list[Channel | int]:
    return select.select(ends, [], [])[0]
