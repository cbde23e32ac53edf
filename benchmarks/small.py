"""The work that most people give runbridge, beside version 0.2 doing the same."""

from __future__ import annotations

import itertools
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks.make_run import KEYS
from benchmarks.measure import Cost, database, make_runs, sync, timed, to_mlflow
from benchmarks.table import Row
from tests.helpers import write
from tests.releases import Release

_PAIRS = 3


def _table(rows: int, has_gaps: bool = False) -> Iterator[str]:
    """With gaps, it is like Lightning's: every tenth row has the validation's columns, and the others the rest."""
    rng, half = random.Random(0), len(KEYS) // 2
    yield ",".join(["step", *KEYS])
    for step in range(1, rows + 1):
        is_there = [not has_gaps or (at < half) == bool(step % 10) for at in range(len(KEYS))]
        yield ",".join([str(step), *(repr(rng.random() + 1 / step) if there else "" for there in is_there)])


def _printed(rows: int, interrupted_every: int = 0) -> Iterator[str]:
    rng = random.Random(0)
    for step in range(1, rows + 1):
        yield f"step {step} | loss {rng.random() + 1 / step:.4f} | acc {rng.random():.3f} | lr {1e-3 / step:.2e}"
        if interrupted_every and not step % interrupted_every:
            yield f"saving the model to out/ckpt_{step}.pt"


def _folder_with(path: str, lines: Iterable[str]) -> str:
    return str(write(Path(path), "".join(f"{line}\n" for line in lines)).parent)


def small(scale: float) -> Iterator[Row]:
    """Each time is the best of a few, taken in turns."""
    release, numbers = Release(2, Path(tempfile.mkdtemp(dir=".")).resolve()), itertools.count()
    ways: tuple[dict[str, str], ...] = {}, {"PYTHONPATH": str(release.package), "RUNBRIDGE_CACHE_DIR": "cache-0.2"}

    def row(work: str, measure: Callable[..., Cost], share: float | None, megabytes: float | None = None) -> Row:
        pairs = [[measure(**env) for env in ways] for _ in range(_PAIRS)]
        ours, theirs = map(min, zip(*pairs, strict=True))
        return Row(work, ours, "version 0.2", theirs.seconds, share=share, megabytes=megabytes)

    def command(*words: str) -> Callable[..., Cost]:
        return lambda **env: timed("-m", "bridge", *words, **env)

    def into_a_new_file(folder: str) -> Callable[..., Cost]:
        return lambda **env: sync(folder, *to_mlflow(database(f"small-{next(numbers)}")), **env)

    yield row("`--help`", command("--help"), 0.4)
    folder = _folder_with("little/metrics.csv", _table(1000))
    yield row("a CSV of 10,000 points into a new SQLite file", into_a_new_file(folder), 0.33)

    rows = int(300_000 * scale)
    folder = _folder_with("clean/metrics.csv", _table(rows))
    yield row(f"`inspect` of a clean CSV of {rows * len(KEYS):,} values", command("inspect", folder), 0.4)
    folder = _folder_with("gaps/metrics.csv", _table(rows, has_gaps=True))
    yield row("the same, with half of its cells empty", command("inspect", folder), None)
    folder = _folder_with("steady/train.log", _printed(rows))
    yield row(f"`inspect` of a printed log of {rows:,} rows", command("inspect", folder), 0.5)
    folder = _folder_with("interrupted/train.log", _printed(rows, interrupted_every=10))
    yield row("the same, with another line after every ten", command("inspect", folder), None)

    rows = int(100_000 * scale)
    yield row(f"{rows * 10:,} points into a new SQLite file", into_a_new_file(make_runs("long", rows)), 0.8, 250)

    number = int(1000 * scale)
    folder = make_runs(f"tree-{number}", 200, number)

    def again(**env: str) -> Cost:
        return sync(folder, *to_mlflow(database(f"unchanged-{len(env)}")), **env)

    for env in ways:
        again(**env)
    yield row(f"{number:,} unchanged runs", again, 0.6)
