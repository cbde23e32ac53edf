"""Writes the same rows of time, step and loss in each format."""

import json
import math
import random
from datetime import datetime, timezone

from tests.events import START, scalar, write_events
from tests.helpers import write


def as_csv(path, rows):
    return write(path.with_suffix(".csv"), "timestamp,step,loss\n" + "".join(f"{t},{s},{v}\n" for t, s, v in rows))


def as_json_lines(path, rows):
    lines = (json.dumps({"timestamp": time, "step": step, "loss": value}) + "\n" for time, step, value in rows)
    return write(path.with_suffix(".jsonl"), "".join(lines))


def as_printed(path, rows):
    lines = (f"{datetime.fromtimestamp(t, timezone.utc):%F %T} step {s} loss {v:.4f}\n" for t, s, v in rows)
    return write(path.with_suffix(".log"), "".join(lines))


def as_events(path, rows):
    return write_events(path.parent, [scalar("loss", step, value, time) for time, step, value in rows], rows[0][0])


def timed(steps, values, start=0):
    return [
        (int(START) + start + row, step, value) for row, (step, value) in enumerate(zip(steps, values, strict=True))
    ]


def falling(length, seed=0, top=2.0):
    rng = random.Random(seed)
    return [round(top * math.exp(-row / 80) + rng.random() * 0.02, 4) for row in range(length)]


def printed(first, end, prefix=""):
    return "".join(f"{prefix}step {step} loss={1 / step:.4f}\n" for step in range(first, end))
