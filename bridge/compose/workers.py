"""Where files are parsed: in this process, in helper processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from typing import Any, TypeVar

from bridge.adapters import Role
from bridge.compose.assembly import Reading, failed_reading, read_root
from bridge.errors import Stopped, UsageError
from bridge.model.redaction import redacted_text
from bridge.parsing.files import is_url
from bridge.parsing.resuming import bytes_to_parse
from bridge.scan.roots import Root
from bridge.support.child import Child, ChildError

T = TypeVar("T")

_log = logging.getLogger("runbridge")
DEFAULT_JOBS = 8
_STOP_WAIT_SECONDS = 5
_WORTH_A_PROCESS_BYTES = 8 << 20
_READ_WHOLE = (Role.HISTORY, Role.CONSOLE)
_DASK_POLL_SECONDS = 5
_DASK_POLLS_WITHOUT_WORKERS = 6


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Reader:
    """Parses in the calling thread until there is enough work to pay for starting processes."""

    def __init__(self, jobs: int | None, stop: threading.Event) -> None:
        self.jobs, self._stop = jobs or DEFAULT_JOBS, stop
        self._bytes = self._roots = 0
        self._unfinished: set[int] = set()
        self._started: list[Child] = []
        self._idle: queue.LifoQueue[Child | None] = queue.LifoQueue()
        # One core is left to the sending threads.
        for _ in range(max(1, min(self.jobs, _cores() - 1))):
            self._idle.put(None)

    def read(self, root: Root) -> Reading:
        reading = self._read(root)
        for entry in root.entries:  # a helper process has used only its own copy
            entry.file.kept_facts = None
        if _log.isEnabledFor(logging.DEBUG):
            path = reading.secrets.path(root.path)
            _log.debug("%s: %d file(s) gave %d run(s)", path, len(root.entries), len(reading.runs))
        if reading.traceback:
            _log.debug("%s", reading.traceback)
        return reading

    def each(self, work: Callable[[T], None], items: Sequence[T], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Works on `jobs` items at a time. An interrupt or a failure stops the others too."""
        pool = ThreadPoolExecutor(self.jobs, "runbridge")
        futures, self._unfinished, self._roots = [], set(range(len(items))), len(items)

        def work_on(number: int) -> None:
            work(items[number])
            self._unfinished.discard(number)

        try:
            futures += [pool.submit(work_on, number) for number in range(len(items))]
            meanwhile()
            for future in as_completed(futures):
                future.result()
        except BaseException:
            self._stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            wait([future for future in futures if future.running()], _STOP_WAIT_SECONDS)
            raise
        pool.shutdown()

    def _is_worth_a_process(self, root: Root) -> bool:
        if self.jobs == 1 or self._bytes < _WORTH_A_PROCESS_BYTES:
            return False
        if self._roots == 1:  # there is nothing to parse in parallel, and its points would be copied twice
            return False
        if is_url(root.path):  # remote reading mostly waits, and its credentials may live in this process
            return False
        # A run in a database has no size. A helper might need its own copy of the database.
        return all(run.size for run in root.recorded)

    def _read(self, root: Root) -> Reading:
        self._bytes += sum(bytes_to_parse(entry.file) for entry in root.entries if entry.claim.role in _READ_WHOLE)
        self._bytes += sum(run.bytes_to_parse for run in root.recorded)
        if not self._is_worth_a_process(root):
            return read_root(root)
        child = self._idle.get()
        try:
            if self._stop.is_set():
                raise Stopped
            if child is None:
                self._started.append(child := Child())
            return child.call(read_root, root)
        except ChildError:
            child = None
            return failed_reading(root, f"{root.path}: the process that read it died, perhaps for lack of memory")
        finally:
            if child and len(self._unfinished) == 1:  # it would only hold memory while the last run is sent
                child.close()
                child = None
            self._idle.put(child)

    def close(self) -> None:
        for child in self._started:
            child.close()


class DaskReader(Reader):
    """The workers parse and this process sends, so a worker that dies cannot have written anything."""

    def __init__(self, jobs: int | None, stop: threading.Event, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs the extra `dask`: install runbridge[dask]") from None
        try:
            self._client: Any = Client(scheduler, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise UsageError(redacted_text(f"the Dask scheduler {scheduler} cannot be reached ({error})")) from None
        super().__init__(jobs or max(DEFAULT_JOBS, min(2 * sum(self._client.nthreads().values()), 128)), stop)
        self._has_no_cluster = False

    def _read(self, root: Root) -> Reading:
        import asyncio

        if self._has_no_cluster or any(run.is_live for run in root.recorded):
            return super()._read(root)
        try:
            future, polls_without_workers = self._client.submit(read_root, root, pure=False, retries=2), 0
            while polls_without_workers < _DASK_POLLS_WITHOUT_WORKERS:
                if self._stop.is_set():
                    raise Stopped
                with contextlib.suppress(TimeoutError, asyncio.TimeoutError):  # before Python 3.11, they differ
                    return future.result(_DASK_POLL_SECONDS)  # type: ignore[no-any-return]
                polls_without_workers = 0 if self._client.nthreads() else polls_without_workers + 1
            self._has_no_cluster = True
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                return failed_reading(root, f"{root.path}: each Dask worker that read it died")
            self._has_no_cluster = self._client.status != "running"
        return super()._read(root)

    def close(self) -> None:
        super().close()
        self._client.close()


def open_reader(jobs: int | None, scheduler: str | None, stop: threading.Event) -> Reader:
    return DaskReader(jobs, stop, scheduler) if scheduler else Reader(jobs, stop)
