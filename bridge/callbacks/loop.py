"""`bridge.record`, for a training loop of one's own."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

from bridge.adapters.record import FILE_NAME, TrainingRecord
from bridge.callbacks import machine
from bridge.callbacks.parameters import arrays_of
from bridge.callbacks.plain_data import plain_data
from bridge.callbacks.record_file import record_in
from bridge.callbacks.recorder import AS_CONFIGURED, Recorder, Trackers, harmless
from bridge.model import Exit
from bridge.model.settings import differing, settings_of
from bridge.parsing.flatten import flatten


def record(
    folder: str | os.PathLike[str],
    to: Trackers = AS_CONFIGURED,
    params: Any = None,
    *,
    model: Any = None,
    **options: Any,
) -> LoopRecorder:
    """Records the training in a `with` block into `folder`, and syncs that folder however the block ends.

    `params` is a mapping, a dataclass, a Namespace or a config object. `model` is a PyTorch module or a JAX tree, whose
    parameters are counted. The options are those of the callbacks.
    """
    return LoopRecorder(Path(folder).resolve(), params, model, to, **options)


class LoopRecorder(Recorder):
    def __init__(self, folder: Path, params: Any, model: Any, to: Trackers, **options: Any) -> None:
        super().__init__(to, **options)
        settings = plain_data({} if params is None else _unwrapped(params))
        if not isinstance(settings, dict):
            raise TypeError(f"params takes a mapping, a dataclass or a Namespace, not {type(params).__name__}")
        self._folder, self._params, self._model = folder, flatten(settings), model
        self._waiting_record: TrainingRecord | None = None
        self._next_step = 0

    def __enter__(self) -> LoopRecorder:
        self._enter()
        return self

    @harmless
    def _enter(self) -> None:
        rank, processes = _rank_and_world_size()
        if rank == 0:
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
        if earlier is None or not earlier.rows or step <= earlier.rows[0].step:
            return False
        return step > earlier.step or not differing(settings_of(earlier.params), settings_of(self._params))

    @harmless
    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Takes numbers, and tensors or arrays of one number. `step` is by default the one after the last."""
        step = self._next_step if step is None else int(step)
        self._next_step = step + 1
        self._begin_at(step)
        self._log(step, values)

    @harmless
    def saved(self, checkpoint: str | os.PathLike[str], best: bool = False) -> None:
        """Call it after saving a checkpoint. It writes the record, and with `sync_on_save` syncs."""
        self._found_best(best and os.fspath(checkpoint))
        self._saved()

    def _end(self, exit: Exit | None = None) -> None:
        if exit:
            harmless(self._begin_at)(None)
        super()._end(exit)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._end(self._terminated)
        else:
            self._died(error)


def _unwrapped(params: Any) -> Any:
    """ml_collections, pydantic and named tuples each have their own method that gives a dict."""
    for name in ("to_dict", "model_dump", "_asdict"):
        if as_dict := getattr(type(params), name, None):
            return as_dict(params)
    return params


def _rank_and_world_size() -> tuple[int, int]:
    """Asks only a library that is initialised already, so that no backend is started."""
    if _is_initialized("torch.distributed"):
        return sys.modules["torch.distributed"].get_rank(), sys.modules["torch.distributed"].get_world_size()
    if _is_initialized("jax.distributed"):
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count()
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


def _is_initialized(module: str) -> bool:
    return bool(getattr(sys.modules.get(module), "is_initialized", lambda: False)())
