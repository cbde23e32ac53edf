"""The process that stands in for the command: it starts it, passes signals on, and ends as it did.

All that could fail or stall is left to the keeper, a second process that outlives even a SIGKILL of this one.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from bridge.callbacks.surroundings import CONSOLE_VARIABLE
from bridge.commands.options import Options
from bridge.commands.survey import named_destination
from bridge.errors import UsageError
from bridge.parsing.files import is_url
from bridge.running.channels import Channel, open_channels
from bridge.running.keeper import Keeper, Outcome
from bridge.running.signals import Signals
from bridge.sinks.registry import load_sinks

_HOOK = str(Path(__file__).with_name("hook"))
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_PR_SET_PDEATHSIG = 1


def run_command(words: Sequence[str], given: Options, environment: Mapping[str, str]) -> int:
    """Returns the command's exit status, or minus the signal that ended it."""
    if given.folder is None or is_url(str(given.folder).replace(":/", "://")):
        raise UsageError("give --folder DIR, a local folder for the command's console and record")
    if not hasattr(os, "fork"):
        raise UsageError("`runbridge run` needs Linux or macOS")
    load_sinks(given.to, named_destination(given))  # a misspelt tracker is best known before the training
    channels = open_channels()
    keeper = _start_keeper(words, given, channels)
    try:
        environment = _with_the_hook(environment, keeper.recv())
    except EOFError:
        raise UsageError("the recording could not begin, so the command was not started") from None
    with Signals(channels) as signals:
        try:
            process = _start(words, environment, channels)
        except OSError as error:
            print(f"runbridge: cannot run {words[0]}: {error.strerror}", file=sys.stderr)
            status = _NOT_FOUND if error.errno == errno.ENOENT else _NOT_EXECUTABLE
            _tell(keeper, None)
        else:
            _tell(keeper, process.pid)
            status = signals.pass_on_until_the_end_of(process)
            _tell(keeper, Outcome(status, signals.last_order_to_stop()))
        for channel in channels:
            channel.close_the_commands_end()
        signals.wait_for(keeper)
    return status


def _start_keeper(words: Sequence[str], given: Options, channels: list[Channel]) -> Connection:
    ours, theirs = Pipe()
    if os.fork() == 0:
        try:
            ours.close()
            Keeper(theirs, channels).keep(words, given)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    theirs.close()
    for channel in channels:
        channel.close_the_keepers_end()
    return ours


def _tell(keeper: Connection, message: object) -> None:
    with contextlib.suppress(OSError):
        keeper.send(message)


def _with_the_hook(environment: Mapping[str, str], console: str | None) -> dict[str, str]:
    paths = os.pathsep.join(filter(None, [_HOOK, environment.get("PYTHONPATH")]))
    return {**environment, "PYTHONPATH": paths, CONSOLE_VARIABLE: console} if console else dict(environment)


def _start(words: Sequence[str], environment: Mapping[str, str], channels: list[Channel]) -> subprocess.Popen[bytes]:
    """It keeps stdin, the controlling terminal, the process group, and any other file that it was handed."""
    ends = {stream: channel.commands_end for channel in channels for stream in channel.streams}
    try:
        return subprocess.Popen(
            words, stdout=ends.get(1), stderr=ends.get(2), env=environment, close_fds=False, preexec_fn=_die_along
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        script = shutil.which(words[0]) or words[0]  # it has no `#!`
        return _start(["/bin/sh", script, *words[1:]], environment, channels)


def _die_along() -> None:
    """SIGKILL cannot be passed on, so the kernel is asked to kill the command when this process dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
