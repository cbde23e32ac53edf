"""What `recorder.log` costs as a training goes on: python -m benchmarks.recording [CALLS].

The baseline is a loop that appends the same row to a file of JSON lines, and flushes it.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable

import psutil

import bridge

_STRETCHES = 10


def _stretches(log: Callable[[dict[str, float], int], object], calls: int) -> list[tuple[float, float]]:
    """For each tenth of the calls, the microseconds of one call and the megabytes of the process after it."""
    found, length = [], calls // _STRETCHES
    for start in range(0, length * _STRETCHES, length):
        began = time.perf_counter()
        for step in range(start, start + length):
            log({"loss": 1 / (step + 1), "lr": 0.001}, step)
        found.append(((time.perf_counter() - began) / length * 1e6, psutil.Process().memory_info().rss / 1e6))
    return found


def main(calls: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/plain.jsonl", "a", buffering=1) as file:
            plain = _stretches(lambda row, step: file.write(json.dumps({"step": step, **row}) + "\n"), calls // 10)
        with bridge.record(f"{folder}/run", to=None) as recorder:
            (first, megabytes), *_, (last, final_megabytes) = _stretches(recorder.log, calls)
    print(
        f"{calls:,} calls. One takes {first:.1f} us in the first tenth, and {last / first:.2f} times that in the last."
    )
    print(
        f"That is {first / plain[0][0]:.1f} times the baseline."
        f" Memory goes from {megabytes:.0f} to {final_megabytes:.0f} MB."
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
