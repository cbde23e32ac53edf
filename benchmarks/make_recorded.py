"""Makes what W&B and MLflow leave on disk."""

from __future__ import annotations

from pathlib import Path

from benchmarks.measure import timed
from tests import stores

STEPS, KEYS, PARAMS = 100, 5, 20
AT_ONCE = 4
"""So many runs overlap in time. MLflow orders its points by time, so that decides how many pages a run touches."""
_LOG_OFFLINE = """
import sys, wandb
with wandb.init(project="speed", mode="offline", dir=sys.argv[1]) as run:
    for step in range(int(sys.argv[2])):
        run.log({f"key_{key}": (key + 1) / (step + 1.37) for key in range(int(sys.argv[3]))})
"""


def offline_run(folder: Path, rows: int) -> Path:
    """By the SDK itself. Returns the run's folder."""
    folder.mkdir()
    timed("-c", _LOG_OFFLINE, folder, rows, KEYS)
    return next(folder.glob("wandb/offline-run-*"))


def file_store(store: Path, runs: int) -> Path:
    for number in range(1, runs + 1):
        metrics = {f"key_{key}": stores.curve(STEPS, number + key / KEYS) for key in range(KEYS)}
        params = {f"param_{key}": number * key for key in range(PARAMS)}
        tags = {"mlflow.runName": f"run-{number}", "mlflow.user": "researcher", "mlflow.source.name": "train.py"}
        began = stores.BEGAN + number * STEPS // AT_ONCE
        (stores.mlflow_run(store, number, metrics, params, tags, began=began) / "artifacts").mkdir()
    return store
