"""What a sync costs where most of its input was synced before."""

from __future__ import annotations

import json
import math
import os
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import requests

from benchmarks.delay import delayed
from benchmarks.make_metadata import write_metadata
from benchmarks.make_run import KEYS
from benchmarks.measure import Cost, database, sync, timed, to_mlflow
from benchmarks.table import Count, Row
from tests import services, stores
from tests.consoles import text
from tests.events import framed, scalar
from tests.helpers import write_state
from tests.proxy import Proxy
from tests.releases import Release

NEW_ROWS, REPEATS = 100, 3
_EVENTS = "events.out.tfevents.1700000000.node"


def _values(step: int, keys: Sequence[str] = KEYS) -> dict[str, float]:
    rng = random.Random(step)
    return {key: math.exp(-step / 1e5) + rng.random() for key in keys}


def _csv(steps: range) -> bytes:
    rows = (",".join(map(str, [step, *_values(step).values()])) for step in steps)
    return text([",".join(["step", *KEYS])] if steps[0] == 1 else [], rows).encode()


def _json_lines(steps: range, keys: Sequence[str] = KEYS) -> bytes:
    return text(json.dumps({"step": step, **_values(step, keys)}) for step in steps).encode()


def _events(steps: range) -> bytes:
    return b"".join(framed(scalar(key, step, value)) for step in steps for key, value in _values(step).items())


def _console(steps: range) -> bytes:
    return text(f"step {step} " + " ".join(f"{k}={v:.5f}" for k, v in _values(step).items()) for step in steps).encode()


def _append(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        stream.write(content)


def _growing(name: str, file: Path, first: bytes, gains: list[bytes], points: int, share: float | None) -> Row:
    """Each time is the best of a few, as a second's noise would be all of it."""
    folder, where = file.parts[0], to_mlflow(database(file.parts[0]))
    _append(file, first)
    sync(folder, *where)
    grown, unchanged = [], []
    for gain in gains:
        _append(file, gain)
        grown.append(sync(folder, *where))
        unchanged.append(timed("-m", "bridge", "sync", folder, *where))
    work = f"{NEW_ROWS} new rows on {name} of {points:,} points"
    return Row(work, min(grown), "an unchanged sync", min(unchanged).seconds, share=share)


def tails(scale: float) -> Iterator[Row]:
    rows = int(100_000 * scale)
    new = [range(start + 1, start + NEW_ROWS + 1) for start in range(rows, rows + REPEATS * NEW_ROWS, NEW_ROWS)]
    kinds: list[tuple[str, str, Callable[[range], bytes], float | None]] = [
        ("a CSV file", "csv/metrics.csv", _csv, 2),
        ("a JSONL file", "jsonl/metrics.jsonl", _json_lines, 2),
        ("an event file", f"event-file/{_EVENTS}", _events, 2),
        ("a console log", "printed/slurm-1.out", _console, None),
    ]
    for name, path, content, share in kinds:
        yield _growing(name, Path(path), content(range(1, rows + 1)), list(map(content, new)), rows * len(KEYS), share)
    records = [stores.opening(), *stores.rows(map(_values, range(new[-1][-1])))]
    first, *longer = (stores.framed(records[: end + 1]) for end in (rows, *(steps[-1] for steps in new)))
    gains = [after[len(before) :] for before, after in pairwise([first, *longer])]
    log = Path("recorded/wandb/offline-run-20231114_000000-abcd1234/run-abcd1234.wandb")
    yield _growing("a `.wandb` file", log, first, gains, rows * len(KEYS), None)


def bucket(scale: float) -> Iterator[Count]:
    rows, received = int(100_000 * scale), list[int]()
    content, where = _events(range(1, rows + 1)), to_mlflow(database("bucket"))
    with services.s3_server() as variables, delayed(variables["AWS_ENDPOINT_URL"], 0, received) as counted:
        url = f"{variables['AWS_ENDPOINT_URL']}/bucket/run/{_EVENTS}"
        public = {"x-amz-acl": "public-read-write"}  # or an unsigned request cannot replace it
        requests.put(url, content, headers=public).raise_for_status()
        sync("s3://bucket", *where, **variables)
        requests.put(url, content + _events(range(rows + 1, rows + NEW_ROWS + 1)), headers=public).raise_for_status()
        cost = timed("-m", "bridge", "sync", "s3://bucket", *where, **variables | {"AWS_ENDPOINT_URL": counted})
        timed("-m", "bridge", "verify", "s3://bucket", *where, **variables)
    work = f"{NEW_ROWS} new rows on that event file of {len(content) / 1e6:.0f} MB, in S3"
    yield Count(work, cost, sum(received) / 1e6, "MB fetched", 1)


def many_keys(scale: float) -> Iterator[Count]:
    keys, file = ["loss", *(f"layer_{n}/norm" for n in range(1, int(1000 * scale)))], Path("wide/metrics.jsonl")
    with services.mlflow_server(tempfile.mkdtemp(dir=os.getcwd())) as url, Proxy(url) as proxy:
        _append(file, _json_lines(range(1, 21), keys))
        sync("wide", *to_mlflow(proxy.url))
        _append(file, _json_lines(range(21, 22), keys))
        proxy.seen.clear()
        cost, made = timed("-m", "bridge", "sync", "wide", *to_mlflow(proxy.url)), len(proxy.seen)
        timed("-m", "bridge", "verify", "wide", *to_mlflow(url))
    yield Count(f"one new row in a run with {len(keys):,} keys, through a server", cost, made, "requests", 15)


def sweep(scale: float) -> Iterator[Row]:
    """With one seed, all trials begin with the same loss, so each may be any earlier one that has moved."""

    def beside_an_earlier_one(trials: int) -> Cost:
        top, where = f"sweeps-{trials}", to_mlflow(database(f"sweeps-{trials}"))
        for name in ("earlier", "later"):
            for trial in range(trials):
                rng = random.Random(f"{name} {trial}")
                rows = [{"step": step, "loss": 2 + (step > 1) * rng.random()} for step in range(1, 51)]
                write_state(Path(top, name, f"trial-{trial}"), rows)
            cost = sync(f"{top}/{name}", *where)
        return cost

    trials = int(400 * scale)
    tenth, whole = beside_an_earlier_one(trials // 10), beside_an_earlier_one(trials)
    yield Row(f"a same-seed sweep of {trials} runs beside an earlier one", whole, "a tenth", tenth.seconds, share=12)


def short_jobs(scale: float) -> Iterator[Row]:
    def in_one_log(jobs: int) -> Cost:
        rng, file = random.Random(0), Path(f"jobs-{jobs}/train.log")
        rows = (f"step {step} loss {rng.random() + 3 / step:.4f}" for _ in range(jobs) for step in range(1, 21))
        _append(file, text(rows).encode())
        return sync(file.parts[0], *to_mlflow(database(file.parts[0])))

    jobs = int(999 * scale)
    yield Row(f"{jobs} short jobs in one log", in_one_log(jobs), "a tenth", in_one_log(jobs // 10).seconds, share=12)


def metadata(scale: float) -> Iterator[Row]:
    layers, log = max(1, int(80 * scale)), Path("large/metrics.jsonl")
    parameters = write_metadata(Path("large/checkpoint/step-100"), layers, ranks=256)
    release = Release(1, Path(tempfile.mkdtemp(dir=".")).resolve())
    _append(log, _json_lines(range(1, 101)))
    words = "-m", "bridge", "inspect", "large"
    ours, theirs = timed(*words), timed(*words, PYTHONPATH=str(release.package))
    work = f"`inspect` of the `.metadata` of a {parameters / 1e9:.1f}B model on 256 ranks"
    against = f"version 0.1, with {theirs.megabytes:.0f} MB"
    yield Row(work, ours, against, theirs.seconds, share=1 / 3, megabytes=theirs.megabytes / 3)
    first = sync("large", *to_mlflow(database("large")))
    _append(log, _json_lines(range(101, 102)))
    yield Row("one new row in that run", sync("large", *to_mlflow(database("large"))), "its first sync", first.seconds)
