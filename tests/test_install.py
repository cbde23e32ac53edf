"""Installs runbridge as a user would, into an empty environment and beside a training's own libraries."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import PROJECT, write

pytestmark = pytest.mark.installs


LOCKS = PROJECT / "requirements"
UV = sys.executable, "-m", "uv"


def run(*command, lock=LOCKS / "tests.txt", **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"PIP_CONSTRAINT": str(lock)}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def name_in(pin):
    return pin.partition("==")[0].lower().replace("_", "-")


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for package in ("bridge", "runbridge"):
        shutil.copytree(PROJECT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "hatch_build.py"):
        shutil.copy(PROJECT / name, source)
    return source


def test_from_a_wheel_and_from_git_and_with_a_plugin(tmp_path, source):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)

    def sync_the_examples(name):
        (folder := tmp_path / name).mkdir()
        said = run(programs / "runbridge", "sync", PROJECT / "examples/output", "--to", "mlflow", cwd=folder)
        assert ("4 created; 291 points sent" in said, "pip install mlflow==" in said) == (True, True), said
        run(programs / "runbridge", "verify", PROJECT / "examples/output", "--to", "mlflow", cwd=folder)

    run(programs / "pip", "wheel", "--no-deps", "-w", tmp_path, source)
    run(programs / "pip", "install", *tmp_path.glob("*.whl"))
    sync_the_examples("wheel")
    run(programs / "python", "-c", "import runbridge; runbridge.sync")

    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"
    for words in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *words)
    run(programs / "pip", "uninstall", "-y", "runbridge")
    run(programs / "pip", "install", f"git+{source.as_uri()}")
    sync_the_examples("git")

    plugin = shutil.copytree(PROJECT / "examples/plugin", tmp_path / "plugin")
    run(programs / "pip", "install", plugin, "pytest")
    write(tmp_path / "runs/a/train.steplog", "1 loss=0.5\n2 loss=0.25 accuracy=0.9\n")
    for action, points in (("created", 3), ("unchanged", 0)):
        said = run(programs / "runbridge", "sync", "runs", "--to", "folder", "--json", cwd=tmp_path)
        assert [(one["action"], one["points_sent"]) for one in json.loads(said)["runs"]] == [(action, points)]
    assert " passed" in run(programs / "pytest", "test_sink.py", cwd=plugin)


OWN_LOGGING = """
import mlflow
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 0.5)
print(mlflow.__version__, mlflow.get_run(run.info.run_id).data.metrics)
"""


@pytest.mark.parametrize(
    ("lock", "present"),
    [
        pytest.param("beside", ["mlflow==2.16.2", "wandb==0.17.9", "protobuf<5"], marks=pytest.mark.long),
        ("oldest", ["mlflow==2.9.2", "wandb==0.28.0"]),
    ],
)
def test_beside_older_trackers_nothing_changes(tmp_path, source, lock, present):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(*UV, "pip", "install", "--python", programs.parent, "--constraint", LOCKS / f"{lock}.txt", *present)
    before = set(run(programs / "pip", "freeze").splitlines())
    # PIP_CONSTRAINT also binds the build, so it pins only what is not there yet. Nor can it then hide an upgrade.
    there = {name_in(line) for line in before}
    pins = [line for line in (LOCKS / f"{lock}.txt").read_text().splitlines() if name_in(line) not in there]
    pins += [line for line in (LOCKS / "tests.txt").read_text().splitlines() if name_in(line) == "hatchling"]
    run(programs / "pip", "install", source, lock=write(tmp_path / "pins.txt", "\n".join(pins)))
    after = set(run(programs / "pip", "freeze").splitlines())
    assert (before - after, {line for line in after - before if "mlflow" in line}) == (set(), set())

    examples = PROJECT / "examples/output"
    assert "4 created; 291 points sent" in run(programs / "runbridge", "sync", examples, "--to", "mlflow")
    run(programs / "runbridge", "verify", examples, "--to", "mlflow")
    assert run(programs / "python", "-c", OWN_LOGGING) == f"{present[0].partition('==')[2]} {{'loss': 0.5}}\n"


def test_it_resolves_beside_tensorflow(source):
    resolved = run(*UV, "pip", "compile", "--no-annotate", source / "pyproject.toml", "-", input="tensorflow==2.17.*")
    versions = dict(line.split("==") for line in resolved.splitlines() if "==" in line)
    assert (versions["protobuf"][:2], versions.keys() >= {"mlflow-skinny", "wandb"}) == ("4.", True)
