"""Scores runbridge on a list of public repositories whose right answers are written down.

python -m benchmarks.repositories LIST.json CLONES [ID...] [--work FOLDER]

CLONES has a clone of each repository, as `<owner>+<name>/repo`. benchmarks/README.md describes a list.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bridge
from bridge import Run
from bridge.commands.survey import NoRunError

LONG_AGO = 1_790_000_000
Answer = dict[str, Any]


def check_out(clone: Path, commit: str, subpath: str, into: Path) -> None:
    """Leaves out links, and the files that a partial clone lacks."""
    git = ["git", "--git-dir", str(clone / ".git" if (clone / ".git").exists() else clone)]
    listing = subprocess.check_output([*git, "ls-tree", "-rz", commit, subpath or "."]).split(b"\0")[:-1]
    with subprocess.Popen([*git, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as blobs:
        assert blobs.stdin and blobs.stdout
        for mode, _, blob, name in (line.split(None, 3) for line in listing):
            if not mode.startswith(b"100"):
                continue
            blobs.stdin.write(blob + b"\n")
            blobs.stdin.flush()
            if (size := blobs.stdout.readline().split()[-1]).isdigit():
                path = into / os.fsdecode(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(blobs.stdout.read(int(size) + 1)[:-1])
                os.utime(path, (LONG_AGO, LONG_AGO))


def _plain(key: str) -> str:
    return re.sub(r"[^a-z0-9]", "", key.lower())


def _has_spot(run: Run, part: str, step: int | None, value: float) -> bool:
    return any(
        (np.isclose(series.values, value, rtol=1e-4, atol=1e-9) & (step is None or series.steps == step)).any()
        for key, series in run.metrics.items()
        if part in _plain(key)
    )


def _has_param(run: Run, name: str, wanted: object) -> bool:
    def is_it(value: object) -> bool:
        try:
            return math.isclose(float(str(value)), float(str(wanted)))
        except ValueError:
            return str(value) == str(wanted)

    return any(_plain(key).endswith(_plain(name)) and is_it(value) for key, value in run.params.items())


def misses(runs: Sequence[Run], answer: Answer) -> Iterator[str]:
    counts = sorted((answer["runs"], answer.get("or_runs", answer["runs"])))
    if not counts[0] <= len(runs) <= counts[1]:
        yield f"{len(runs)} runs, not {' to '.join(map(str, dict.fromkeys(counts)))}"
    if failed := sum(run.error is not None for run in runs):
        yield f"{failed} failed"
    if (points := sum(len(series) for run in runs for series in run.metrics.values())) < answer["min_points"]:
        yield f"{points} of {answer['min_points']} points"
    for part, step, value in answer["spots"]:
        if not any(_has_spot(run, part, None if answer.get("any_step") else step, value) for run in runs):
            yield f"no {part!r} of {value} at {step}"
    for name, value in answer["params"].items():
        if not any(_has_param(run, name, value) for run in runs):
            yield f"no param {name}"


def verdict(folder: Path, answer: Answer) -> tuple[str, str]:
    """`right`, `warned` or `silent`, and what was missed."""
    try:
        report = bridge.read(folder)
    except NoRunError as error:
        report = error.report
    missed = "; ".join(misses(report.runs, answer))
    has_warned = report.warnings or any(run.warnings or run.error for run in report.runs)
    return "right" if not missed else "warned" if has_warned else "silent", missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("list", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--work", type=Path, help="keep the checkouts here")
    given, verdicts = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in json.loads(given.list.read_text()).items():
            if name not in (given.ids or [name]):
                continue
            if not (folder := (given.work or Path(scratch)) / name).exists():
                clone = given.clones / case["repository"].replace("/", "+") / "repo"
                check_out(clone, case["commit"], case["subpath"], folder)
            found, missed = verdict(folder / case["subpath"], case["expected"])
            verdicts.append(found)
            print(f"{found:7}{name:24}{missed}", flush=True)
    print(f"{verdicts.count('right')} of {len(verdicts)} right, and {verdicts.count('silent')} wrong in silence")
    sys.exit("silent" in verdicts)


if __name__ == "__main__":
    main()
