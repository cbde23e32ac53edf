"""Samples the machine's load under MLflow's names and units."""

from __future__ import annotations

import contextlib
import importlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from bridge.model.run import SYSTEM_PREFIX

_SHORTEST_INTERVAL = 10.0
_SHARE_OF_THE_TIME_SO_FAR = 0.001  # so that a month's training has some thousand samples
_MEGABYTE = 1e6

Values = Iterator[tuple[str, float]]


class Sampler:
    def __init__(self, keep: Callable[[Mapping[str, float]], None]) -> None:
        self._keep, self._stopped = keep, threading.Event()
        for library in ("psutil", "pynvml"):  # not in the thread: a fork would find them half imported, and locked
            with contextlib.suppress(Exception):
                importlib.import_module(library)
        self._thread = threading.Thread(target=self._run, name="runbridge-sampler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Takes a last sample, so that even a short training has one."""
        self._stopped.set()
        self._thread.join(2)

    def _run(self) -> None:
        began, is_last = time.monotonic(), False
        _sample()  # the CPU's share is measured from one call to the next
        while not is_last:
            interval = max(_SHORTEST_INTERVAL, (time.monotonic() - began) * _SHARE_OF_THE_TIME_SO_FAR)
            is_last = self._stopped.wait(interval)
            with contextlib.suppress(OSError):  # the training's own thread reports a record that cannot be written
                self._keep(_sample())


def _sample() -> dict[str, float]:
    values = {}
    for source in (_cpu_and_memory, _gpus):
        with contextlib.suppress(Exception):  # no library, no driver, or no right to ask
            for name, value in source():
                values[SYSTEM_PREFIX + name] = round(value, 1)
    return values


def _cpu_and_memory() -> Values:
    import psutil

    memory = psutil.virtual_memory()
    yield "cpu_utilization_percentage", psutil.cpu_percent()
    yield "system_memory_usage_megabytes", memory.used / _MEGABYTE
    yield "system_memory_usage_percentage", 100 * memory.used / memory.total


def _gpus() -> Values:
    import pynvml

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
