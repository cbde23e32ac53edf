"""Prints the table in benchmarks/README.md: python -m benchmarks.speed [GROUP...] [--scale 0.1]."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import requests

from benchmarks import make_log, make_recorded
from benchmarks.delay import delayed
from benchmarks.measure import HERE, Cost, baseline, compile_modules, database, make_runs, sync, timed, to_mlflow
from benchmarks.repeats import bucket, many_keys, metadata, short_jobs, sweep, tails
from benchmarks.small import small
from benchmarks.sources import export, live
from benchmarks.table import HEADER, Row
from bridge.testing import media
from tests import services
from tests.events import scalar, write_events
from tests.helpers import write
from tests.releases import Release

OPEN_DATABASE = "import sys, mlflow; mlflow.MlflowClient(sys.argv[1]).search_experiments()"
READ_WITH_TENSORBOARD = """
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
read = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
assert sum(len(read.Scalars(tag)) for tag in read.Tags()["scalars"]) == int(sys.argv[2])
"""
READ_WITH_RUNBRIDGE = """
import sys, bridge
assert sum(map(len, bridge.read(sys.argv[1])[0].metrics.values())) == int(sys.argv[2])
"""
READ_A_LOG = """
import sys, bridge
assert max(map(len, bridge.read(sys.argv[1])[0].metrics.values())) == int(sys.argv[2])
"""
TALKATIVE = """
import sys, time
began = time.perf_counter()
for step in range(int(sys.argv[1])):
    print(f"step {step} loss {1 / (step + 1):.6f}")
sys.stdout.flush()
open("seconds", "w").write(str(time.perf_counter() - began))
"""
DATA_FILES: dict[str, Callable[[int], tuple[str, str]]] = {
    "images": lambda n: (f"class{n % 200}/{n}.jpg", ""),
    "images and labels": lambda n: (f"images/{n}.jpg", "") if n % 2 else (f"labels/{n}.txt", "0 0.5 0.5 0.1 0.1\n"),
    "JSON files": lambda n: (f"part{n % 400}/{n}.json", '{"id": 1, "boxes": [[1, 2, 3, 4]]}'),
}


def points(scale: float) -> Iterator[Row]:
    rows = int(100_000 * scale)
    folder, where = make_runs("long", rows), to_mlflow(database("long"))
    first = sync(folder, *where)
    theirs = baseline("batch", folder, database("long-baseline"))
    yield Row(
        f"{rows * 10:,} points into a new SQLite file", first, "`batch`", theirs.seconds, speedup=15, megabytes=300
    )

    (file,) = Path(folder).rglob("trainer_state.json")
    state = json.loads(file.read_text())
    state["log_history"] += [state["log_history"][n] | {"step": rows + n + 1} for n in range(100)]
    state["global_step"] = state["max_steps"] = rows + 100
    (checkpoint := file.parent.with_name(f"checkpoint-{rows + 100}")).mkdir()
    (checkpoint / file.name).write_text(json.dumps(state, indent=2, sort_keys=True))
    yield Row("100 new rows on that run", sync(folder, *where), "its first sync", first.seconds, share=1 / 3)

    tenth = sync(make_runs("short", rows // 10), *to_mlflow(database("short")))
    yield Row(f"ten times the points ({rows * 10:,})", first, "a tenth", tenth.seconds, share=12)


def postgres(scale: float) -> Iterator[Row]:
    """Each has a new server with MLflow's tables. What five rows take is the start-up."""
    rows = int(100_000 * scale)
    folder, tiny, dump = make_runs("long", rows), make_runs("tiny", 5), Path("metrics.tsv").resolve()
    with services.postgres() as uri:
        sync(make_runs("first", 1), *to_mlflow(uri))
        start_up, whole = sync(tiny, *to_mlflow(uri)), sync(folder, *to_mlflow(uri))
        timed(HERE / "bare_copy.py", "out", uri, dump)
    with services.postgres() as uri:
        sync("first", *to_mlflow(uri))
        empty, theirs = (timed(HERE / "bare_copy.py", "in", uri, file).seconds for file in (os.devnull, dump))
    ours = whole._replace(seconds=whole.seconds - start_up.seconds)
    work = f"{rows * 10:,} points into PostgreSQL, start-up aside"
    yield Row(work, ours, "`COPY` of those rows from a file", theirs - empty, share=2)


def server(scale: float) -> Iterator[Row]:
    rows = int(20_000 * scale)
    folder = make_runs("served", rows)

    def on_new_server(work: Callable[[str], Cost], delay: float = 0, workers: int = 4) -> Cost:
        with (
            services.mlflow_server(tempfile.mkdtemp(dir=os.getcwd()), workers=workers) as url,
            delayed(url, delay) as far,
        ):
            # Four workers are MLflow's default. Each opens the store on its first request, which is not timed.
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(requests.get, [f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0"] * 2000))
            return work(far if delay else url)

    work, ours = f"{rows * 10:,} points into `mlflow server`", on_new_server(lambda url: sync(folder, *to_mlflow(url)))
    yield Row(work, ours, "`batch`", on_new_server(lambda url: baseline("batch", folder, url)).seconds)

    ours = on_new_server(lambda url: sync(folder, *to_mlflow(url)), workers=1)
    theirs = on_new_server(lambda url: baseline("batch", folder, url), workers=1)
    yield Row("the same, with one worker", ours, "`batch`", theirs.seconds)
    ours = on_new_server(lambda url: sync(folder, *to_mlflow(url)), 0.03)
    theirs = on_new_server(lambda url: baseline("batch", folder, url), 0.03)
    yield Row("with four workers, 30 ms away", ours, "`batch`", theirs.seconds)


def wandb(scale: float) -> Iterator[Row]:
    def both(folder: str, delay: float) -> tuple[Cost, str, float]:
        with services.wandb_standin() as standin:
            standin.faults({"match": "*", "delay": delay, "times": -1})
            ours = sync(folder, "--to", "wandb", WANDB_BASE_URL=standin.url)
            return ours, "`wandb`", baseline("wandb", folder, WANDB_BASE_URL=standin.url).seconds

    rows, runs = int(100_000 * scale), max(2, int(50 * scale))
    yield Row(f"{rows:,} rows into the W&B stand-in", *both(make_runs("rows", rows), 0), share=1.35)
    yield Row(f"{runs} runs of 200 rows into it, 30 ms away", *both(make_runs("few", 200, runs), 0.03), share=0.6)


def tree_of(number: int) -> tuple[str, str]:
    """Its folder and its database."""
    return make_runs(f"tree-{number}", 200, number), database(f"tree-{number}")


@cache
def first_sync(number: int) -> Cost:
    folder, uri = tree_of(number)
    return sync(folder, *to_mlflow(uri))


def runs(scale: float) -> Iterator[Row]:
    number = int(1000 * scale)
    (folder, uri), first = tree_of(number), first_sync(number)
    theirs = baseline("batch", folder, database("tree-baseline"))
    yield Row(f"{number:,} runs of 200 rows into SQLite", first, "`batch`", theirs.seconds, speedup=10)
    again, opening = sync(folder, *to_mlflow(uri)), timed("-c", OPEN_DATABASE, uri)
    yield Row("those again, unchanged", again, "importing MLflow and opening the database", opening.seconds, share=2)


def tree(scale: float) -> Iterator[Row]:
    number = int(1000 * scale)
    tenth, whole = first_sync(number), first_sync(number * 10)
    yield Row(f"ten times the runs ({number * 10:,})", whole, "a tenth", tenth.seconds, share=12, megabytes=500)


def events(scale: float) -> Iterator[Row]:
    number = int(100_000 * scale) * 10
    write_events(Path("events"), (scalar(f"key_{n % 10}", n // 10, 1 / (n + 1), 1.7e9 + n) for n in range(number)))
    ours, theirs = (timed("-c", script, "events", number) for script in (READ_WITH_RUNBRIDGE, READ_WITH_TENSORBOARD))
    yield Row(f"reading {number:,} TensorBoard scalars", ours, "`EventAccumulator`", theirs.seconds, speedup=5)


def images(scale: float) -> Iterator[Row]:
    """Each has 100 KB."""
    number = int(5000 * scale)
    for folder, first in (("pictures", 1), ("no-pictures", 2)):  # with equal values, one would be the other's copy
        file = write_events(Path(folder), (scalar("loss", n, first / (n + 1)) for n in range(number)))
    with open(Path("pictures", file.name), "ab") as events:
        events.writelines(media.image("sample", n, 1.7e9 + n, media.png(n, 182)) for n in range(number))
    os.mkdir("server")
    with services.mlflow_server(os.path.abspath("server")) as url, services.wandb_standin() as standin:
        trackers = {
            "SQLite": to_mlflow(database("pictures")),
            "`mlflow server`": to_mlflow(url),
            "the W&B stand-in": ("--to", "wandb"),
        }
        for name, where in trackers.items():
            plain, first, plain_again, again = (
                sync(one, *where, WANDB_BASE_URL=standin.url) for one in 2 * ("no-pictures", "pictures")
            )
            yield Row(f"{number:,} images into {name}", first, "the run without them", plain.seconds, megabytes=300)
            yield Row("that run again, unchanged", again, "the run without them, unchanged", plain_again.seconds)


def console(scale: float) -> Iterator[Row]:
    kinds = {
        "Megatron's rows among warnings": make_log.among_warnings,
        "home-made rows from 8 ranks": make_log.from_eight_ranks,
        "nothing but Megatron's rows": make_log.rows_alone,
        "home-made rows among lines of which no two have one shape": make_log.no_two_alike,
    }
    for name, lines_of in kinds.items():
        costs = []
        for size in (int(1e8 * scale), int(1e9 * scale)):
            path = Path("console/slurm-1.out")
            steps = make_log.make_log(path, size, lines_of)
            costs.append(timed("-c", READ_A_LOG, path.parent, steps))
            shutil.rmtree(path.parent)
        work = f"reading a log of {scale:g} GB with {steps:,} steps: {name}"
        yield Row(work, costs[1], "a tenth", costs[0].seconds, share=12, megabytes=300)


def recorded(scale: float) -> Iterator[Row]:
    rows, number = int(100_000 * scale), int(1000 * scale)
    folder = make_recorded.offline_run(Path("offline"), rows)
    ours = sync(str(folder), *to_mlflow(database("offline")))
    with services.wandb_standin() as standin:
        theirs = timed("-m", "wandb", "sync", folder, WANDB_BASE_URL=standin.url)
        assert [len(run["history"]) for run in standin.runs()] == [rows]
    yield Row(
        f"a `.wandb` file of {rows:,} rows into SQLite", ours, "`wandb sync` to the stand-in", theirs.seconds, share=1
    )

    store, where = str(make_recorded.file_store(Path("mlruns").resolve(), number)), to_mlflow(database("moved"))
    ours = sync(store, *where)
    theirs = timed("-m", "mlflow", "migrate-filestore", "--source", store, "--target", database("migrated"))
    work = f"a file store of {number:,} runs of {make_recorded.STEPS} rows into SQLite"
    yield Row(work, ours, "`mlflow migrate-filestore`", theirs.seconds, share=0.5)
    yield Row("that store again, unchanged", sync(store, *where), "its first sync", ours.seconds)


def walk(scale: float) -> Iterator[Row]:
    number, release = int(200_000 * scale), Release(1, Path(tempfile.mkdtemp(dir=".")).resolve())
    for kind, sample in DATA_FILES.items():
        folder = make_runs(f"walk-{kind}", 200)
        for name, content in map(sample, range(number)):
            write(Path(folder, "data", name), content)
        words = "-m", "bridge", "inspect", folder
        pairs = [(timed(*words), timed(*words, PYTHONPATH=str(release.package))) for _ in range(3)]
        ours, theirs = map(min, zip(*pairs, strict=True))
        yield Row(f"`inspect` of a run beside {number:,} {kind}", ours, "version 0.1", theirs.seconds, share=1)


def wrapped(scale: float) -> Iterator[Row]:
    """The command times itself, so runbridge's start and its last sync are apart. The figures are means of 15 pairs."""
    lines, python = int(1_000_000 * scale), shlex.quote(sys.executable)
    write(Path("talkative.py"), TALKATIVE)
    for flags, how in (("", "buffered"), ("-u", "with `python -u`")):
        command = f"{python} {flags} talkative.py {lines} 2>&1"
        ways = f"{python} -m bridge run --folder wrapped --no-sync -- {command}", f"{command} | tee wrapped.log"
        ours, theirs = np.mean([list(map(own_and_whole_seconds, ways)) for _ in range(15)], axis=0)
        work = f"a command that prints {lines:,} lines, {how}"
        yield Row(work, Cost(ours[0]), "through `tee`", theirs[0], share=1.1)
        yield Row("the same, with runbridge's own start", Cost(ours[1]), "through `tee`", theirs[1])


def own_and_whole_seconds(command: str) -> tuple[float, float]:
    shutil.rmtree("wrapped", ignore_errors=True)
    began = time.perf_counter()
    with open("shown.txt", "wb") as shown:
        subprocess.run(command, shell=True, stdout=shown, check=True, env=os.environ | {"PYTHONUNBUFFERED": ""})
    return float(Path("seconds").read_text()), time.perf_counter() - began


def main() -> None:
    first_syncs = small, points, postgres, server, wandb, runs, tree, recorded, live, images
    repeats_and_reading = tails, bucket, many_keys, sweep, short_jobs, metadata, events, console, walk, export, wrapped
    groups = {group.__name__: group for group in (*first_syncs, *repeats_and_reading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(groups)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the inputs; the targets are for 1")
    options = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory(prefix="runbridge-speed-") as folder:
        os.chdir(folder)
        os.environ.update(services.OFFLINE, RUNBRIDGE_CACHE_DIR=f"{folder}/cache")
        compile_modules()
        for name in options.groups or groups:
            for row in groups[name](options.scale):
                print(row, flush=True)


if __name__ == "__main__":
    main()
