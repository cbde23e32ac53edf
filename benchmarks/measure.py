"""Times whole processes, and watches their memory."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0
    """The peak of the resident memory of the process and all its children together, where that was watched."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + f", {self.megabytes:.0f} MB" * bool(self.megabytes)


def timed(*arguments: object, **env: str) -> Cost:
    """Runs Python with these arguments, which must succeed."""
    command, peak, done = [sys.executable, *map(str, arguments)], [0], threading.Event()

    def watch(process: psutil.Process) -> None:
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))

    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | env)
        threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - start
        done.set()
        if status:
            output.seek(0)
            sys.exit(f"{command} ended with status {status}:\n{output.read().decode()[-3000:]}")
    return Cost(seconds, peak[0] / 1e6)


def compile_modules() -> None:
    """As pip does when it installs. Without bytecode, each process takes seconds more to start."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", os.path.abspath("bytecode"))
    timed(
        "-c",
        "import sys, s3fs, wandb, bridge.cli, mlflow; mlflow.MlflowClient(sys.argv[1]).search_experiments()",
        database("warm"),
    )


def make_runs(folder: str, rows: int, runs: int = 1) -> str:
    if not os.path.exists(folder):
        timed(HERE / "make_run.py", folder, "--rows", rows, "--runs", runs)
    return folder


def baseline(*arguments: str, **env: str) -> Cost:
    return timed(HERE / "baseline.py", *arguments, **env)


def sync(folder: str, *where: str, **env: str) -> Cost:
    """A timed sync counts only if `verify` passes after it."""
    cost = timed("-m", "bridge", "sync", folder, *where, **env)
    timed("-m", "bridge", "verify", folder, *where, **env)
    return cost


def database(name: str) -> str:
    return f"sqlite:///{Path(name).resolve()}.db"


def to_mlflow(uri: str) -> tuple[str, ...]:
    return "--to", "mlflow", "--tracking-uri", uri
