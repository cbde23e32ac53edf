"""`bridge.record`, for a training loop of one's own."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from bridge.callbacks import machine
from bridge.callbacks.launch import rank_and_world_size
from bridge.callbacks.parameters import arrays_of
from bridge.callbacks.plain_data import plain_data
from bridge.callbacks.record_file import Progress, record_in
from bridge.callbacks.recorder import AS_CONFIGURED, Recorder, Trackers, harmless
from bridge.commands.keywords import RecordKeywords
from bridge.formats.record import FILE_NAME, TrainingRecord
from bridge.formats.recorded import names_in_path
from bridge.model import Exit
from bridge.model.redaction import redacted_path
from bridge.model.settings import differing, settings_of
from bridge.parsing.files import is_url
from bridge.parsing.flatten import flatten

if TYPE_CHECKING:
    from typing_extensions import Unpack

_log = logging.getLogger("runbridge")


def record(
    folder: str | os.PathLike[str],
    to: Trackers = AS_CONFIGURED,
    params: Any = None,
    *,
    model: Any = None,
    **options: Unpack[RecordKeywords],
) -> LoopRecorder:
    """Records a training into `folder`, and syncs that folder however the `with` block ends.

    Without `with`, recording begins at the first `log`, and ends at `close` or with the program. `params` is a mapping,
    a dataclass, a Namespace or a config object. `model` is a PyTorch module or a JAX tree, whose parameters are
    counted and whose layout is recorded. The options are those of the callbacks.
    """
    return LoopRecorder(_local_folder(os.fspath(folder).removeprefix("file://")), params, model, to, **options)


def _local_folder(folder: str) -> Path:
    """A file in a bucket cannot be appended to, so a URL gets a local folder in its place."""
    if not is_url(folder):
        return Path(folder).resolve()
    local = Path("runbridge-records", *names_in_path(folder.partition("://")[2].rpartition("@")[2])).resolve()
    _log.warning("runbridge: %s is no local folder, so the record goes into %s", redacted_path(folder), local)
    return local


class LoopRecorder(Recorder):
    def __init__(self, folder: Path, params: Any, model: Any, to: Trackers, **options: Any) -> None:
        super().__init__(to, **options)
        self._folder, self._model = folder, model
        self._params: dict[str, Any] = {}
        self._take_params({} if params is None else params)
        self._waiting_record: TrainingRecord | None = None
        self._rank: int | None = None
        """None until recording has been asked for."""
        self._next_step, self._pid = 0, os.getpid()

    @harmless
    def _take_params(self, params: Any) -> None:
        if not isinstance(settings := plain_data(_unwrapped(params)), dict):
            raise TypeError(f"params takes a mapping, a dataclass or a Namespace, not {type(params).__name__}")
        self._params = flatten(settings)

    def __enter__(self) -> LoopRecorder:
        if not (self._waiting_record or self._is_under_way):
            self._enter()
        return self

    @harmless
    def _enter(self) -> None:
        self._rank, self._pid = 0, os.getpid()  # so that `log` does not try again if the next line fails
        self._rank, processes = rank_and_world_size()
        self._watch_exit()
        if self._rank == 0:
            hardware = machine.hardware_holding(arrays_of(self._model), processes)
            self._waiting_record = TrainingRecord(
                framework="loop",
                started=time.time(),
                params=self._params,
                hardware=hardware,
                software=machine.software(),
            )
            self._watch_sigterm()
            if not (self._folder / FILE_NAME).exists():  # else only the first step will show whether this is a resume
                self._begin_at(None)

    def _begin_at(self, step: int | None) -> None:
        if record := self._waiting_record:
            self._waiting_record = None
            model, self._model = self._model, None  # holding a JAX tree would keep its arrays alive
            self._begin(self._folder, record, step if step and self._resumes_at(step) else None, model)

    def _resumes_at(self, step: int) -> bool:
        earlier = record_in(self._folder)
        progress = earlier and Progress(self._folder, earlier)
        if not (earlier and progress and progress.first_row) or step <= progress.first_row.step:
            return False
        return step > progress.last_step or not differing(settings_of(earlier.params), settings_of(self._params))

    @harmless
    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Takes numbers, and tensors or arrays of one number.

        `step` is by default that among the values, else the one after the last.
        """
        if self._rank is None:
            self._enter()
        if self._rank == 0 and not self._file and os.getpid() != self._pid:
            raise RuntimeError("only the training's process can log, or one that it forks after its first row")
        given = values.get("step") if step is None else step
        step = self._next_step if given is None else int(given)
        self._next_step = step + 1
        self._begin_at(step)
        self._log(step, values)

    @harmless
    def saved(self, checkpoint: str | os.PathLike[str], best: bool = False) -> None:
        """Call it after saving a checkpoint. It writes the record, and with `sync_on_save` syncs."""
        self._found_best(best and os.fspath(checkpoint))
        self._saved()

    def close(self) -> None:
        """Ends a training that has no `with` block, and syncs it."""
        self._end(self._terminated)

    def _at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        if error is None or hasattr(sys, "ps1"):  # at a prompt, the last error may be any command's
            self.close()
        else:
            self._died(error)

    def _end(self, exit: Exit | None = None) -> None:
        if os.getpid() != self._pid:
            return
        if exit:
            harmless(self._begin_at)(None)
        self._waiting_record = None
        self._say_if_nobody_recorded()
        super()._end(exit)

    @harmless
    def _say_if_nobody_recorded(self) -> None:
        if self._rank and self._next_step and not (self._folder / FILE_NAME).exists():
            _log.warning(
                "runbridge: nothing was recorded in %s, as this process has rank %d. "
                "If it is a training of its own, start it with RANK=0",
                redacted_path(self._folder.as_posix()),
                self._rank,
            )

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._died(error)


def _unwrapped(params: Any) -> Any:
    """ml_collections, pydantic and named tuples each have their own method that gives a dict."""
    for name in ("to_dict", "model_dump", "_asdict"):
        if as_dict := getattr(type(params), name, None):
            return as_dict(params)
    return params
