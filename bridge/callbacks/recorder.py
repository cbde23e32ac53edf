"""What the callbacks and `bridge.record` do: record a training and sync it, without ever failing it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from bridge.callbacks.delivery import Delivery
from bridge.callbacks.dying import SigtermWatch, exit_by_sigterm, exit_of
from bridge.callbacks.launch import folder_of_the_code, launch_secrets, launch_tags, own_command
from bridge.callbacks.layout import layout_of
from bridge.callbacks.parameters import parameter_tags
from bridge.callbacks.record_file import RecordFile, record_in
from bridge.callbacks.sampling import MACHINE, Sampler
from bridge.callbacks.surroundings import Surroundings, note_outputs
from bridge.callbacks.wishes import Wishes, chosen_destination
from bridge.commands import config
from bridge.commands.keywords import CallbackKeywords, Duration
from bridge.commands.options import Options
from bridge.compose.figures import first_known
from bridge.formats.record import TrainingRecord
from bridge.model import Exit
from bridge.model.redaction import redacted_text

F = TypeVar("F", bound=Callable[..., None])
R = TypeVar("R", bound="Recorder")
Trackers = str | Iterable[str] | None
AS_CONFIGURED: Trackers = ("as configured",)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_log = logging.getLogger("runbridge")
_NOT_PICKLED = ("_file", "_delivery", "_sampler", "_sigterm", "_trainer", "_exit_hook")


def harmless(hook: F) -> F:
    """Logs an error in the hook, where raising it would fail the training. Each kind of error is logged once."""

    @functools.wraps(hook)
    def guarded(*args: Any, **options: Any) -> None:
        try:
            hook(*args, **options)
        except Exception as error:
            said: set[tuple[str, str]] = getattr(args[0], "_said", set()) if args else set()
            if (kind := (hook.__name__, type(error).__name__)) not in said:
                said.add(kind)
                cause = redacted_text(repr(error))
                _log.warning("runbridge: %s failed, and training goes on: %s", hook.__name__.strip("_"), cause)

    return cast(F, guarded)


class Recorder:
    """A subclass calls `_begin`, then `_log` and `_saved`, and at last `_end` or `_died`."""

    _is_automatic = False
    """`runbridge run` has added it, so it yields to one of the script's own."""
    _file: RecordFile | None = None
    _delivery: Delivery | None = None
    _sampler: Sampler | None = None
    _sigterm: SigtermWatch | None = None
    _exit_hook: Callable[[], None] | None = None
    _terminated: Exit | None = None
    """Set once SIGTERM has come, and the training's own handler has not ended it at once."""

    def __init__(
        self,
        to: Trackers = AS_CONFIGURED,
        *,
        sync_on_save: bool = False,
        timeout: Duration = 60,
        parent: str | os.PathLike[str] | None = None,
        **options: Unpack[CallbackKeywords],
    ) -> None:
        """`to=None` only records. `timeout` is the longest that the end of training waits for the tracker.
        `parent` is the checkpoint, or the run's folder, that this training starts from.

        `to` is by default that of `runbridge.toml`, else MLflow.
        """
        given = {**options} if to is AS_CONFIGURED else {**options, "to": to or ()}
        self._wishes = Wishes(config.from_python("sync", os.devnull, given, callback=True))
        self._sync_on_save, self._timeout = sync_on_save, Options.parse("sync", os.devnull, timeout=timeout).timeout
        self._parent = parent and _absolute(os.fspath(parent))
        self._said: set[tuple[str, str]] = set()

    @classmethod
    def _automatic(cls: type[R]) -> R:
        """It only records: the command that it runs under has the options, and syncs."""
        recorder = cls(to=None, config=os.devnull)
        recorder._is_automatic = True
        return recorder

    @property
    def _is_under_way(self) -> bool:
        """True from `_begin` to the first `_end`, which is when the sampler runs."""
        return self._sampler is not None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

    def _begin(
        self, folder: str | os.PathLike[str], record: TrainingRecord, resumed_at: int | None, model: Any
    ) -> None:
        folder = Path(folder).resolve()
        given, configured, command = self._wishes.given, self._wishes.configured(folder), Surroundings.of_this_process()
        self._wishes.add_to(record, configured)
        secrets = launch_secrets(own_command())
        for params in (record.params, record.derived_params, record.live_params, given.tags):
            secrets.learn_from_params(params)
        record.tags |= launch_tags(own_command(), folder_of_the_code(), secrets) | parameter_tags(model)
        if command:
            command.add_wishes_to(record)
        if record.name and record.search:
            record.name += f" ({folder.name})"
        record.tags |= given.tags
        record.parent = self._parent or None
        self._add_layout(record, model)
        self._stop_sampling()
        if self._file:
            self._file.close()
        self._file = None  # if the next line fails, nothing more is logged to an earlier training's file
        self._file = RecordFile(folder, record, resumed_at, secrets)
        if self._file.folder != folder:
            where = secrets.path(self._file.folder.as_posix())
            _log.warning("runbridge: another training is recording into this folder, so this one uses %s", where)
        # A resume keeps its earlier destination over a default, but not over one that is asked for.
        record.destination |= chosen_destination(configured)
        folders = _folders_of(self._file.folder, record)
        self._delivery = Delivery(folders, configured, given)
        self._sampler = Sampler(
            self._file.add_sample, () if command and command.record.samples_the_machine else MACHINE
        )
        self._watch_exit()
        self._file.write()
        if command:
            note_outputs(command.console, folders)

    @harmless
    def _add_layout(self, record: TrainingRecord, model: Any) -> None:
        if layout := layout_of(model):
            record.sharding = first_known([layout, record.sharding or layout])

    def _watch_sigterm(self) -> None:
        self._terminated = None
        self._sigterm = self._sigterm or SigtermWatch(lambda: self._end(exit_by_sigterm()), self._note_sigterm)

    @harmless
    def _note_sigterm(self) -> None:
        """Only writes the record, without a sync. The job's own handler runs next, and may or may not end it."""
        self._terminated = exit_by_sigterm()
        if self._file and self._is_under_way:
            self._file.set_exit(self._terminated)
            self._file.write()
            self._file.set_exit(None)

    def _log(self, step: int, values: Mapping[str, Any]) -> None:
        if self._file:
            self._file.log(step, values)

    def _saved(self) -> None:
        if self._file and self._delivery and not self._file.is_in_a_forked_child:
            self._file.write()
            if self._sync_on_save:
                self._delivery.start_if_idle()

    def _found_best(self, checkpoint: object) -> None:
        if self._file and checkpoint:
            self._file.tag("best_checkpoint", str(checkpoint))

    def _catch_up(self) -> None:
        """For a subclass to record what it has not been told, just before the end."""

    @harmless
    def _died(self, error: BaseException) -> None:
        # A second Ctrl-C ends the wait for the tracker, and does not take the first error's place.
        with contextlib.suppress(KeyboardInterrupt):
            self._end(self._terminated or exit_of(error))

    def _watch_exit(self) -> None:
        if self._exit_hook is None:
            pid = os.getpid()
            self._exit_hook = atexit.register(lambda: self._at_exit() if os.getpid() == pid else None)

    def _at_exit(self) -> None:
        """The last resort, for a framework that has not reported the end."""
        if self._is_under_way:
            self._died(getattr(sys, "last_value", None) or SystemExit())

    @harmless
    def _end(self, exit: Exit | None = None) -> None:
        """Records the end and syncs. A second call, as after a later evaluation, only syncs what has been added."""
        try:
            if self._file and self._delivery and not self._file.is_in_a_forked_child:
                if self._is_under_way:
                    self._stop_sampling()
                    harmless(self._catch_up)()
                    self._file.record.finished, self._file.record.ended = exit is None, time.time()
                    self._file.set_exit(exit)
                harmless(self._file.write)()  # on a full disk, the rows that are there can still be synced
                self._file.close()
                self._delivery.finish(self._timeout)
        finally:
            if self._exit_hook:
                atexit.unregister(self._exit_hook)
                self._exit_hook = None
            if self._sigterm:
                self._sigterm.end()
                self._sigterm = None

    def _stop_sampling(self) -> None:
        if sampler := self._sampler:
            self._sampler = None
            sampler.stop()


def _absolute(path: str) -> str:
    """A name that is no path here, such as one on another machine, stays as it is."""
    return Path(path).resolve().as_posix() if os.path.exists(path) else path


def _folders_of(folder: Path, record: TrainingRecord | None) -> list[Path]:
    """The training's folders, the oldest first. It has several where a resume began a new one."""
    folders = [folder]
    while record and record.continues and (earlier := (folders[0] / record.continues).resolve()) not in folders:
        if record := record_in(earlier):
            folders.insert(0, earlier)
    return folders
