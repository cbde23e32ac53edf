"""Samples the machine's load under MLflow's names and units."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil
import pynvml

from bridge.model.run import SYSTEM_PREFIX

_SHORTEST_INTERVAL = 10.0
_SHARE_OF_THE_TIME_SO_FAR = 0.001  # so that a month's training has some thousand samples
_MEGABYTE = 1e6

Values = Iterator[tuple[str, float]]
Source = Callable[[], Values]


class Sampler:
    def __init__(
        self, keep: Callable[[Mapping[str, float]], None], sources: Sequence[Source], first_after: float | None = None
    ) -> None:
        self._keep, self._sources, self._stopped = keep, sources, threading.Event()
        self._thread = threading.Thread(target=self._run, args=[first_after], name="runbridge-sampler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Takes a last sample, so that even a short training has one."""
        self._stopped.set()
        self._thread.join(2)

    def _run(self, wait: float | None) -> None:
        began, is_last = time.monotonic(), False
        self._sample()  # the CPU's share is measured from one call to the next
        while not is_last:
            interval = max(_SHORTEST_INTERVAL, (time.monotonic() - began) * _SHARE_OF_THE_TIME_SO_FAR)
            is_last, wait = self._stopped.wait(wait or interval), None
            with contextlib.suppress(OSError):  # the training's own thread reports a record that cannot be written
                self._keep(self._sample())

    def _sample(self) -> dict[str, float]:
        values = {}
        for source in self._sources:
            with contextlib.suppress(Exception):  # no driver, or no right to ask
                for name, value in source():
                    values[SYSTEM_PREFIX + name] = round(value, 1)
        return values


class ProcessTree:
    """The load of a process and all that it has started. Memory that they share counts once for each."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._before: tuple[float, float] | None = None
        """A moment, and the CPU's seconds until then."""

    def __call__(self) -> Values:
        top, seconds, memory = psutil.Process(self._pid), 0.0, []
        for process in (top, *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error):  # it has just ended
                seconds += sum(process.cpu_times()[:4])  # with those of its children that have ended
                memory.append(process.memory_info().rss)
        before, self._before = self._before, (time.monotonic(), seconds)
        if before and any(memory):
            yield "command_cpu_cores", max(seconds - before[1], 0) / (self._before[0] - before[0])
            yield "command_memory_megabytes", sum(memory) / _MEGABYTE
            yield "command_processes", len(memory)


def _cpu_and_memory() -> Values:
    memory = psutil.virtual_memory()
    yield "cpu_utilization_percentage", psutil.cpu_percent()
    yield "system_memory_usage_megabytes", memory.used / _MEGABYTE
    yield "system_memory_usage_percentage", 100 * memory.used / memory.total


def _gpus() -> Values:
    pynvml.nvmlInit()
    try:
        for number in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpu, name = pynvml.nvmlDeviceGetHandleByIndex(number), f"gpu_{number}"
            except pynvml.NVMLError:  # it has fallen off the bus, or is another job's
                continue
            # A partitioned or an older GPU knows only some of these.
            with contextlib.suppress(pynvml.NVMLError):
                memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
                yield f"{name}_memory_usage_megabytes", memory.used / _MEGABYTE
                yield f"{name}_memory_usage_percentage", 100 * memory.used / memory.total
            with contextlib.suppress(pynvml.NVMLError):
                yield f"{name}_utilization_percentage", pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu
            with contextlib.suppress(pynvml.NVMLError):
                milliwatts = pynvml.nvmlDeviceGetPowerUsage(gpu)
                yield f"{name}_power_usage_watts", milliwatts / 1000
                yield f"{name}_power_usage_percentage", 100 * milliwatts / pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu)
    finally:
        pynvml.nvmlShutdown()


MACHINE = (_cpu_and_memory, _gpus)
