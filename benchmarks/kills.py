"""Kills real syncs with SIGKILL, runs several at once, and counts what was lost or doubled.

python -m benchmarks.kills [sqlite|server|wandb]... [--kills 100] [--mends]

With --mends, each sync that is killed has points to take back, from runs that a person has edited.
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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from bridge.testing.training import Training
from tests import services

TRACKERS = ("sqlite", "server", "wandb")
AT_ONCE = 4
_ACTIVE_RUNS = "SELECT run_uuid, name FROM runs WHERE lifecycle_stage = 'active'"


class Tracker(NamedTuple):
    arguments: list[str]
    env: dict[str, str]
    activity: Callable[[], object]
    """Changes with each write that reaches the tracker."""
    losses: Callable[[], list[tuple[str, Counter[tuple[int, float]]]]]
    """Each run's name and losses, read without runbridge."""
    images: Callable[[], list[tuple[str, int]]]
    """The run's name and the step of each image that is there whole."""
    groups: Callable[[], Counter[str | None]]
    """The members of each parent or label; under None, the runs without one."""
    edit: Callable[[str, str], None]
    """Gives the run of that name a tag and a file, both named by the second word, without runbridge."""
    edits: Callable[[], set[tuple[str, str]]]
    """The same two words, for each edit that is there whole."""
    rows_per_round: int
    write_seconds: float
    mend_seconds: float


@dataclass
class Outcome:
    kills: int = 0
    while_writing: int = 0
    while_creating: int = 0
    points: int = 0
    lost: int = 0
    doubled: int = 0
    runs_doubled: int = 0
    images: int = 0
    images_lost: int = 0
    images_doubled: int = 0
    groups_wrong: int = 0
    edits: int = 0
    edits_lost: int = 0

    @property
    def faults(self) -> int:
        of_images = self.images_lost + self.images_doubled
        return self.lost + self.doubled + self.runs_doubled + of_images + self.groups_wrong + self.edits_lost


def _query(uri: str, statement: str) -> list[sql.Row]:
    with sql.create_engine(uri, poolclass=sql.NullPool).connect() as db:
        return list(db.execute(sql.text(statement)))


def losses_in(uri: str) -> list[tuple[str, Counter[tuple[int, float]]]]:
    runs = {key: (name, Counter()) for key, name in _query(uri, _ACTIVE_RUNS)}
    for key, step, value in _query(uri, "SELECT run_uuid, step, value FROM metrics WHERE key = 'loss'"):
        if key in runs:
            runs[key][1][step, value] += 1
    return list(runs.values())


def _images_in(uri: str, artifacts: Path) -> list[tuple[str, int]]:
    names = dict(map(tuple, _query(uri, _ACTIVE_RUNS)))
    files = (
        file for file in artifacts.rglob("images/*.png") if file.with_name(f"{file.stem}+compressed.webp").exists()
    )
    return [
        (names[file.parents[2].name], int(file.name.split("+")[2])) for file in files if file.parents[2].name in names
    ]


def _groups_in(uri: str) -> Counter[str | None]:
    parents = dict(map(tuple, _query(uri, "SELECT run_uuid, value FROM tags WHERE key = 'mlflow.parentRunId'")))
    runs = _query(uri, _ACTIVE_RUNS)
    groups = Counter(parents.get(key) for key, name in runs if not name.startswith("team"))
    groups.update({key: 0 for key, name in runs if name.startswith("team")})
    return groups


def _mlflow(target: str, uri: str, artifacts: Path, activity: Callable[[], object], *pace: Any) -> Tracker:
    readers = partial(losses_in, uri), partial(_images_in, uri, artifacts), partial(_groups_in, uri)

    def folder_of(run_id: str) -> Path:
        return next(artifacts.rglob(f"{run_id}/artifacts"))

    def edit(name: str, word: str) -> None:
        (run_id,) = (key for key, other in _query(uri, _ACTIVE_RUNS) if other == name)
        with sql.create_engine(uri, poolclass=sql.NullPool).begin() as db:
            db.execute(sql.text(f"INSERT INTO tags (key, value, run_uuid) VALUES ('{word}', 'mine', '{run_id}')"))
        (folder_of(run_id) / word).write_text("mine")

    def edits() -> set[tuple[str, str]]:
        names, tags = (
            dict(map(tuple, _query(uri, _ACTIVE_RUNS))),
            _query(uri, "SELECT run_uuid, key FROM tags WHERE value = 'mine'"),
        )
        return {(names[key], word) for key, word in tags if key in names and (folder_of(key) / word).exists()}

    return Tracker(["--to", "mlflow", "--tracking-uri", target], {}, activity, *readers, edit, edits, *pace)


@contextlib.contextmanager
def _tracker(name: str, folder: Path) -> Iterator[Tracker]:
    if name == "sqlite":
        file = folder / "mlflow.db"
        uri = f"sqlite:///{file}"

        def activity() -> object:
            return file.exists() and file.stat().st_mtime_ns

        yield _mlflow(uri, uri, folder, activity, 600, 0.03, 0.15)
    elif name == "server":
        with services.postgres() as uri, services.mlflow_server(folder, uri, workers=2) as url:

            def activity() -> object:
                return _query(uri, "SELECT max(xmin::text::bigint) FROM tags")

            yield _mlflow(url, uri, folder, activity, 400, 0.8, 3)
    else:
        with services.wandb_standin() as standin:

            def activity() -> object:
                return standin.requests().get("UpsertBucket")

            def losses() -> list[tuple[str, Counter[tuple[int, float]]]]:
                return [
                    (
                        run["displayName"],
                        Counter(
                            (row["train/global_step"], row["train/loss"])
                            for row in run["history"]
                            if "train/loss" in row
                        ),
                    )
                    for run in standin.runs()
                ]

            def images() -> list[tuple[str, int]]:
                rows = ((run, row) for run in standin.runs() for row in run["history"] if "val/sample" in row)
                whole = ((run, row) for run, row in rows if row["val/sample"]["path"] in run["files"])
                return [(run["displayName"], row["train/global_step"]) for run, row in whole]

            def groups() -> Counter[str | None]:
                return Counter(run["group"] for run in standin.runs())

            def edit(name: str, word: str) -> None:
                (run,) = (run for run in standin.runs() if run["displayName"] == name)
                standin.edit(run, config={word: "mine"}, files={word: "mine"})

            def edits() -> set[tuple[str, str]]:
                return {
                    (run["displayName"], word)
                    for run in standin.runs()
                    for word in run["config"]
                    if word in run["files"]
                }

            standin.faults({"match": "*", "delay": 0.01, "times": -1})
            env = {"WANDB_BASE_URL": standin.url}
            yield Tracker(["--to", "wandb"], env, activity, losses, images, groups, edit, edits, 100, 0.6, 7)


def exercise(name: str, folder: Path, kills: int, mends: bool = False, seed: int = 0) -> Outcome:
    rng, outcome, trainings = random.Random(seed), Outcome(), list[Training]()
    images: list[tuple[str, int]] = []
    edits: set[tuple[str, str]] = set()
    with _tracker(name, folder) as tracker:
        env = os.environ | services.OFFLINE | tracker.env | {"RUNBRIDGE_CACHE_DIR": str(folder / "cache")}
        env["TMPDIR"] = tempfile.mkdtemp(dir=folder)

        def start(command: str) -> subprocess.Popen[bytes]:
            words = [sys.executable, "-m", "bridge", command, str(folder / "runs"), "--quiet", *tracker.arguments]
            words += ["--group", "{1}", "--files", "auto", *(["--stale-after", "0"] if mends else [])]
            return subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL)

        def grow() -> None:
            if len(trainings) < 2 or rng.random() < 0.3:
                home = folder / "runs" / f"team{len(trainings) // 3}" / f"lab{len(trainings)}"
                trainings.append(Training(home, len(trainings), max_steps=10**9))
            for training in trainings[-3:]:
                for _ in range(2):
                    training.train(tracker.rows_per_round // 2, live_log=mends).log_media().keep_checkpoints(
                        training.saved
                    )
                    images.append((training.folder.name, training.saved))
                (training.folder / "README.md").write_text(f"At step {training.saved}")

        def kill_after(sign: Callable[[], object] | None, most_seconds: float) -> bool:
            """Waits until `sign` changes, and a random moment more. True if the sync was killed after a sign."""
            before, process = sign and sign(), start("sync")
            while sign and process.poll() is None and _safely(sign, before) == before:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, most_seconds))
            process.kill()
            outcome.kills += (killed := process.wait() < 0)
            return killed and sign is not None

        def kill_one() -> None:
            # A kill by the clock mostly meets start-up, so most wait for a sign of the moment they aim at.
            if name == "sqlite" and outcome.kills < max(1, kills // 10) and not tracker.activity():
                killed = kill_after(_new_file_in(folder, "*.draft"), 0.002)
                outcome.while_creating += killed and not tracker.activity()
            elif outcome.kills % 10 != 9:
                outcome.while_writing += kill_after(tracker.activity, tracker.write_seconds)
            else:
                kill_after(None, 2)

        def overlap() -> None:
            grow()
            assert [process.wait() for process in [start("sync") for _ in range(AT_ONCE)]] == [0] * AT_ONCE

        def preempt_and_kill_the_mend() -> None:
            grow()
            for training in trainings[-3:]:
                training.train(5, save=False, live_log=True)
            assert start("sync").wait() == 0
            for training in trainings[-3:]:
                edits.add((training.folder.name, word := f"edit_{len(edits)}"))
                tracker.edit(training.folder.name, word)
                training.resume().train(7, live_log=True)
            for _ in range(min(4, kills - outcome.kills)):
                if not kill_after(tracker.activity, tracker.mend_seconds):
                    return
                outcome.while_writing += 1

        while mends and outcome.kills < kills:
            preempt_and_kill_the_mend()
        while outcome.kills < kills:
            grow()
            kill_one()
            if outcome.kills % 25 == 24:
                overlap()
        trainings.append(Training(folder / "runs" / "team-last" / "last", -1))
        overlap()
        assert start("verify").wait() == 0
        stored, shown, groups = tracker.losses(), Counter(tracker.images()), tracker.groups()
        outcome.edits, outcome.edits_lost = len(edits), len(edits - tracker.edits())

    outcome.runs_doubled = len(stored) - len(dict(stored))
    outcome.images, outcome.images_lost = len(images), len(set(images) - shown.keys())
    outcome.images_doubled = shown.total() - len(set(images) & shown.keys())
    teams = Counter(training.folder.parent for training in trainings)
    outcome.groups_wrong = int(None in groups or sorted(groups.values()) != sorted(teams.values()))
    for training in trainings:
        found = dict(stored).get(training.folder.name, Counter())
        outcome.points += len(training.losses)
        outcome.lost += len(set(training.losses) - found.keys())
        outcome.doubled += found.total() - len(set(training.losses) & found.keys())
    return outcome


def _new_file_in(folder: Path, glob: str) -> Callable[[], bool]:
    known = set(folder.glob(glob))
    return lambda: not known.issuperset(folder.glob(glob))


def _safely(sign: Callable[[], object], otherwise: object) -> object:
    with contextlib.suppress(FileNotFoundError):  # the file went between two looks
        return sign()
    return otherwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trackers", nargs="*")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--mends", action="store_true")
    options, faults = parser.parse_args(), 0
    for name in options.trackers or TRACKERS:
        with tempfile.TemporaryDirectory(prefix="runbridge-kills-") as folder:
            outcome = exercise(name, Path(folder), options.kills, options.mends)
        print(name, outcome, flush=True)
        faults += outcome.faults
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
