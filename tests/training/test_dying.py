"""Real trainings that die, each in a process of its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import bridge
from tests.helpers import PROJECT, mlflow_points, mlflow_runs

pytest.importorskip("transformers")
pytest.importorskip("lightning")
pytestmark = pytest.mark.training

ENDS = {
    "exception": ("FAILED", "exception", "RuntimeError: the loss is not finite"),
    "SIGINT": ("KILLED", "interrupted", "KeyboardInterrupt"),
    "SIGTERM": ("KILLED", "interrupted", "SIGTERM"),
}


@pytest.mark.parametrize(("how", "step"), [("exception", 7), ("SIGINT", 7), ("SIGTERM", 7), ("exception", 0)])
@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_every_row_and_the_reason_arrive_and_the_process_dies_as_it_would(tmp_path, database, framework, how, step):
    def train(kind):
        (tmp_path / kind).mkdir()
        command = [
            sys.executable,
            "-m",
            "tests.training.dying",
            framework,
            how,
            str(step),
            *["plain"] * (kind == "plain"),
        ]
        env = os.environ | {"MLFLOW_TRACKING_URI": database, "PYTHONPATH": str(PROJECT)}
        return subprocess.run(command, cwd=tmp_path / kind, env=env, capture_output=True, text=True)

    with ThreadPoolExecutor() as pool:
        recorded, plain = pool.map(train, ["recorded", "plain"])
    assert recorded.returncode == plain.returncode, recorded.stderr
    if how == "exception":
        assert recorded.stderr.splitlines()[-1] == ENDS[how][2]
    (run,) = mlflow_runs(database).values()
    assert (run.info.status, run.data.tags["exit.reason"], run.data.tags["exit.message"]) == ENDS[how]
    logged = [line.split()[1:] for line in recorded.stdout.splitlines() if line.startswith("logged ")]
    stored = mlflow_points(database, run.info.run_id, "loss" if framework == "huggingface" else "train_loss")
    assert (stored, len(stored) >= step) == ([(int(at), float(loss)) for at, loss in logged], True)
    assert [result.action for result in bridge.sync(tmp_path / "recorded", tracking_uri=database)] == ["unchanged"]
