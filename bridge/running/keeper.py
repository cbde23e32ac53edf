"""The process that records a command and syncs it. It has a session of its own, and no signal to the job ends it."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from bridge.callbacks import machine
from bridge.callbacks.delivery import Delivery
from bridge.callbacks.dying import exit_by_sigterm
from bridge.callbacks.launch import launch_secrets, launch_tags, rank_and_world_size, redacted_words
from bridge.callbacks.record_file import end_if_abandoned, redact_record
from bridge.callbacks.recorder import harmless
from bridge.callbacks.sampling import MACHINE, ProcessTree, Sampler
from bridge.callbacks.surroundings import linked_from, note_outputs, outputs_of
from bridge.callbacks.wishes import Wishes, chosen_destination
from bridge.commands.options import Options
from bridge.formats.console.command import CommandRecord
from bridge.model import Exit
from bridge.parsing import hints
from bridge.parsing.assignments import arguments_in
from bridge.parsing.flatten import flatten
from bridge.running.channels import Channel, Relay
from bridge.running.console_file import ConsoleFile
from bridge.running.signals import ORDERS_TO_STOP, PASSED_ON
from bridge.support.words import cause_of

_log = logging.getLogger("runbridge")
_FIRST_SAMPLE_SECONDS, _CLOCKS_APART_SECONDS = 1, 300
_NO_RUN_YET = 2
"""The exit status of a sync that finds no run."""
_BY_A_SHELL = 128
"""A shell reports death by a signal as this plus the signal's number."""
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Outcome(NamedTuple):
    status: int
    """Negative for a signal."""
    order_to_stop: int | None = None
    """The signal that the job was sent shortly before."""

    @property
    def exit(self) -> Exit | None:
        number = self.order_to_stop or (-self.status if self.status < 0 else self.status - _BY_A_SHELL)
        if number == signal.SIGTERM:
            return exit_by_sigterm()
        if number in (*ORDERS_TO_STOP, signal.SIGKILL, *_CRASHES) or (
            self.status < 0 and number in list(signal.Signals)
        ):
            return Exit(
                reason="exception" if number in _CRASHES else "interrupted", message=signal.Signals(number).name
            )
        return Exit.of_status(self.status) if self.status else None


class Keeper:
    def __init__(self, front: Connection, channels: Sequence[Channel]) -> None:
        self._front, self._channels = front, channels
        self._said: set[tuple[str, str]] = set()
        self._file: ConsoleFile | None = None
        self._delivery: Delivery | None = None
        self._outputs: list[Path] = []

    def keep(self, words: Sequence[str], given: Options) -> None:
        self._step_aside()
        self._begin(words, given)
        relay = Relay(self._channels, self._add)
        self._front.send(self._file and str(self._file.path))
        try:
            pid = self._front.recv()
        except EOFError:
            pid = None
        if pid:
            self._follow(pid, relay, given)
        elif self._file:
            harmless(self._file.discard)()
        self._front.close()
        relay.serve_stragglers()

    def _step_aside(self) -> None:
        os.setsid()
        for number in PASSED_ON:
            signal.signal(number, lambda *_: None)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for channel in self._channels:
            channel.close_the_commands_end()

    @harmless
    def _begin(self, words: Sequence[str], given: Options) -> None:
        assert given.folder
        folder, (rank, ranks), secrets = given.folder.resolve(), rank_and_world_size(), launch_secrets(words)
        wishes = Wishes(given)
        configured = wishes.configured(folder)
        secrets.learn_from_params({**given.params, **given.tags})
        # From a login node, `srun` runs it on another machine.
        is_here = os.path.basename(words[0]) != "srun" or "SLURMD_NODENAME" in os.environ
        record = CommandRecord(
            framework="command",
            started=time.time(),
            ranks=ranks,
            streams=len(self._channels),
            is_requeued=os.environ.get("SLURM_RESTART_COUNT", "0") != "0",
            samples_the_machine=is_here,
            derived_params=flatten(arguments_in(redacted_words(words, secrets)[1:])),
            tags=launch_tags(words, Path(), secrets) | (machine.host_tags() if is_here else {}) | dict(given.tags),
        )
        record.hardware = machine.gpus_in_sight() if is_here and rank == 0 else record.hardware
        wishes.add_to(record, configured)
        record.destination |= chosen_destination(configured)
        redact_record(record, secrets)
        try:
            self._file = ConsoleFile(folder, record, rank, secrets)
        except OSError as error:
            where = secrets.path(str(folder))
            _log.warning("runbridge: cannot write in %s (%s), so the command is not recorded", where, cause_of(error))
            return
        if rank == 0:
            self._outputs = _own_outputs(words, folder)
            self._delivery = None if given.no_sync else _Delivery(folder, configured, given, record.started)

    @harmless
    def _add(self, channel: Channel, data: bytes) -> None:
        if self._file:
            self._file.add(channel, data)

    def _follow(self, pid: int, relay: Relay, given: Options) -> None:
        file, sampler = self._file, None
        if file:
            is_sampled = file.record.samples_the_machine and rank_and_world_size()[0] == 0
            sampler = Sampler(file.add_sample, (*MACHINE, ProcessTree(pid)) * is_sampled, _FIRST_SAMPLE_SECONDS)
        while not self._front.poll(given.interval):
            self._sync_meanwhile()
        try:
            outcome = self._front.recv()
        except (EOFError, OSError):
            outcome = Outcome(-signal.SIGKILL)
        ended = time.time()
        relay.drain()
        if file and sampler:
            sampler.stop()
            file.record.ended, file.record.finished, file.record.exit = ended, outcome.status == 0, outcome.exit
            harmless(file.end)()
            self._note_outputs(file)
            for folder in outputs_of(file.path):
                harmless(end_if_abandoned)(folder, file.record)
        if self._delivery:
            harmless(self._delivery.finish)(given.timeout)

    @harmless
    def _sync_meanwhile(self) -> None:
        if self._file and self._delivery:
            self._note_outputs(self._file)
            self._delivery.start_if_idle()

    def _note_outputs(self, file: ConsoleFile) -> None:
        with contextlib.suppress(OSError):
            note_outputs(file.path, [one.resolve() for one in self._outputs if os.path.isdir(one)])


def _own_outputs(words: Sequence[str], folder: Path) -> list[Path]:
    """What options such as `--output_dir` name. A folder that others have made may hold their runs."""
    options = arguments_in(words[1:]).items()
    named = (Path(value) for name, value in options if isinstance(value, str) and hints.has(name, hints.OUTPUT))
    return [one for one in named if not os.path.lexists(one) or one.resolve() in linked_from(folder)]


class _Delivery(Delivery):
    """While the command runs, the terminal is its own: only the first failure is said."""

    def __init__(self, folder: Path, options: Options, given: Options, started: float) -> None:
        super().__init__([folder], options, given)
        self._given, self._started = given, started
        self._is_last = self._has_failed = False

    def finish(self, timeout: float) -> None:
        self._is_last = True
        super().finish(timeout)

    def _which_runs(self) -> list[str]:
        """The folder may hold older runs too."""
        return ["--since", f"{time.time() - self._started + _CLOCKS_APART_SECONDS:.0f}s"]

    def _pass_on(self, status: int, said: str) -> None:
        if self._is_last:
            super()._pass_on(status, said if status or not self._given.quiet else "")
        elif status not in (0, _NO_RUN_YET) and not self._has_failed:
            self._has_failed = True
            _log.warning("runbridge: a sync failed, and the command goes on. %s", said)
