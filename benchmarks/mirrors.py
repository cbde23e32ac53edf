"""Mirrors a growing tracker to MLflow and W&B under refusals, short pages and kills, and counts what went wrong.

python -m benchmarks.mirrors [mlflow|wandb]... [--kills 30]

RUNBRIDGE_SERVER_PYTHON names the Python of another MLflow as the source.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import requests

from benchmarks.kills import losses_in
from tests import services
from tests.proxy import Proxy, Request, refusal
from tests.test_live_mlflow import READS, Source

_NEW_RUN = "mutation UpsertBucket($name: String, $project: String) { upsertBucket { bucket { id } } }"
_ROWS_PER_ROUND = 150


class Growing(NamedTuple):
    path: str
    start: Callable[[str], object]
    log: Callable[[object, range], None]
    """Takes what `start` gave."""
    writes: Callable[[], object]
    """Changes if anything else writes to the source."""


@contextlib.contextmanager
def _mlflow(folder: str, standin: services.StandIn, chance: random.Random) -> Iterator[Growing]:
    def trouble(request: Request) -> object:
        request.body |= {"max_results": 2} if request.endpoint == "runs/search" else {}
        request.path = request.path.replace("max_results=25000", "max_results=200")
        return chance.choices([None, refusal(429, **{"Retry-After": "0"}), refusal(502)], [8, 1, 1])[0]

    with services.mlflow_server(folder) as url, Proxy(url) as proxy:
        source, proxy.rule = Source(proxy, "source"), trouble

        def writes() -> object:
            return [one.path for one in proxy.seen if one.method != "GET" and one.endpoint not in READS]

        yield Growing(source.path, source.start, source.log, writes)


@contextlib.contextmanager
def _wandb(folder: str, standin: services.StandIn, chance: random.Random) -> Iterator[Growing]:
    def start(name: str) -> object:
        request = {"query": _NEW_RUN, "variables": {"name": name, "project": "source"}}
        requests.post(f"{standin.url}/graphql", json=request).raise_for_status()
        standin.edit(run := standin.runs("source")[-1], history=[{"_timestamp": time.time()}])
        return run

    def log(run: object, steps: range) -> None:
        standin.conditions(history_lag=3)
        standin.edit(run, history=[{"loss": 1 / step, "_timestamp": time.time()} for step in steps])
        reads = chance.sample(["Runs", "HistoryPage", "RunFiles"], 2)
        standin.faults(*({"match": name, "status": status} for name, status in zip(reads, (429, 502), strict=True)))

    yield Growing("wandb://standin/source", start, log, lambda: standin.runs("source"))


def exercise(kind: str, folder: str, kills: int) -> dict[str, int]:
    chance, outcome, reached = random.Random(0), Counter[str](), dict[str, tuple[object, int]]()
    with (
        services.wandb_standin() as standin,
        {"mlflow": _mlflow, "wandb": _wandb}[kind](folder, standin, chance) as source,
    ):
        database = Path(folder, "copy.db")
        env = os.environ | services.OFFLINE | {"RUNBRIDGE_CACHE_DIR": f"{folder}/cache", "WANDB_BASE_URL": standin.url}
        where = ["--to", "mlflow", "--to", "wandb", "--tracking-uri", f"sqlite:///{database}", "--project", "copy"]

        def start(command: str) -> subprocess.Popen[bytes]:
            words = [sys.executable, "-m", "bridge", command, source.path, "--quiet", *where]
            return subprocess.Popen(words, env=env | {"TMPDIR": folder})

        def activity() -> object:
            return standin.requests().get("UpsertBucket"), database.exists() and database.stat().st_mtime_ns

        while outcome["kills"] < kills:
            if len(reached) < 2 or chance.random() < 0.15:
                name = f"run{len(reached)}"
                reached[name] = source.start(name), 0
            for name, (run, last) in list(reached.items())[-2:]:
                source.log(run, range(last + 1, last + _ROWS_PER_ROUND + 1))
                reached[name] = run, last + _ROWS_PER_ROUND
            untouched, before, process = source.writes(), activity(), start("sync")
            # Two kills in three wait for a write. The others meet the loading.
            waits = outcome["kills"] % 3 != 2
            while waits and process.poll() is None and activity() == before:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.5 if waits else 4))
            process.kill()
            outcome["kills"] += process.wait() < 0
            outcome["writes to the source"] += source.writes() != untouched
        outcome["failed commands"] += sum(start(command).wait() != 0 for command in ("sync", "verify"))
        outcome["writes to the source"] += source.writes() != untouched
        on_wandb = [
            (run["displayName"], Counter((row["step"], row["loss"]) for row in run["history"] if "loss" in row))
            for run in standin.runs("copy")
        ]
        for copies in (losses_in(f"sqlite:///{database}"), on_wandb):
            outcome["runs doubled"] += len(copies) - len(dict(copies))
            for name, (_, last) in reached.items():
                right, found = (
                    Counter((step, 1 / step) for step in range(1, last + 1)),
                    dict(copies).get(name, Counter()),
                )
                outcome.update(points=last, lost=(right - found).total(), doubled=(found - right).total())
    return dict(outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--kills", type=int, default=30)
    options, faults = parser.parse_args(), 0
    for kind in options.sources or ("mlflow", "wandb"):
        with tempfile.TemporaryDirectory(prefix="runbridge-mirrors-") as folder:
            print(kind, outcome := exercise(kind, folder, options.kills), flush=True)
        faults += sum(number for name, number in outcome.items() if name not in ("kills", "points"))
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
