import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import bridge
from bridge import Limits, cli
from bridge.adapters import registry
from bridge.model.attachment import KINDS

PROJECT = Path(__file__).parents[1]
FIXTURES = PROJECT / "tests" / "fixtures"
SECRET = "dummy-secret-must-not-leak"
LIKE_MLFLOW = Limits(
    param_chars=6000,
    tag_chars=5000,
    typed_values=False,
    sorts_by_summary=True,
    params_can_change=False,
    knows_failed=True,
    attachments=KINDS - {"histogram"},
    groups="parent",
    removes_points=True,
    replaces_runs=True,
)
LIKE_A_SERVER = replace(LIKE_MLFLOW, removes_points=False)
LIKE_WANDB = Limits(
    tags_are_params=True,
    chart_names=True,
    sorts_by_summary=True,
    key_is_id=True,
    knows_failed=True,
    attachments=KINDS,
    groups="label",
    replaces_runs=True,
    keeps_ledger=True,
)


@contextlib.contextmanager
def opened(sink):
    sink.open()
    with contextlib.closing(sink):
        yield sink


def expected(case):
    return json.loads((FIXTURES / f"{case}.expected.json").read_text())


def copy_fixture(case, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(FIXTURES / case, target)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_lines(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


def write_state(folder, rows, **state):
    last = rows[-1]["step"] if rows else 0
    return write(folder / "trainer_state.json", {"global_step": last, "log_history": rows, "max_steps": last, **state})


def losses(steps, scale=1.0):
    return [{"step": step, "loss": scale / step} for step in steps]


def age(folder, seconds=3600):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (time.time() - seconds,) * 2)


def read_one(path, **options):
    (run,) = bridge.read(path, **options)
    return run


def points(run, key):
    series = run.metrics[key]
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def history(run):
    return {key: points(run, key) for key in run.history}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def runs(self):
        return json.loads(self.out, parse_constant=lambda name: 1 / 0)["runs"]


def call(capsys, *arguments):
    """The command, in this process."""
    capsys.readouterr()
    return Ran(cli.run(list(map(str, arguments))), *capsys.readouterr())


def command(*arguments):
    return [sys.executable, "-m", "bridge", *map(str, arguments)]


def spawn(*arguments, **options):
    """The command, as a process of its own without a terminal."""
    done = subprocess.run(command(*arguments), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    return Ran(done.returncode, done.stdout, done.stderr)


def mlflow_runs(uri, experiment="runbridge"):
    """Through MLflow's own client, by name."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def mlflow_points(uri, run_id, key):
    from mlflow import MlflowClient

    found = sorted(MlflowClient(uri).get_metric_history(run_id, key), key=lambda point: (point.step, point.timestamp))
    return [(point.step, point.value) for point in found]


def latest_values(run):
    """Of an MLflow run's curves, without the figures that it is sorted by."""
    return {key: value for key, value in run.data.metrics.items() if not key.startswith("summary/")}


def install_adapter(monkeypatch, name, make):
    """As a plugin would. `make` stands for its class."""
    point = SimpleNamespace(name=name, value="a_plugin", dist=None, load=lambda: make)
    installed = registry.Installed([point, *entry_points(group="runbridge.adapters")])
    monkeypatch.setattr(registry, "installed", lambda: installed)
