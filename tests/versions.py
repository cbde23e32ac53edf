"""Tests each release of MLflow and wandb for which runbridge uses plain SQL or private parts.

    python -m tests.versions [mlflow | wandb | mlflow==3.19 ...]
    python -m tests.versions --store-schemas    # first, for a new MLflow: the SQL from which new databases are made

Run it before adding a release to either sink's `library.py`. Each is installed over today's environment.
"""

import contextlib
import json
import lzma
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from bridge.sinks.mlflow import library as mlflow
from bridge.sinks.mlflow.new_sqlite import SHIPPED
from bridge.sinks.wandb import library as wandb
from tests.services import OFFLINE

RELEASES = {"mlflow": mlflow.RELEASES, "wandb": wandb.RELEASES}
TESTS = {
    "mlflow": ["tests/test_mlflow.py", "-k", "every_way or names_the_installed or mlflows_own or no_folder_is_left"],
    "wandb": [
        "tests/test_wandb.py",
        "tests/test_wandb_hosted.py",
        "-k",
        "own_logger or surrounding or but_the_config or parquet or 429_in or still_listed or failure_is_clear",
    ],
}
REQUIREMENTS = {"mlflow": ["mlflow-skinny=={}.*", "setuptools<80"], "wandb": ["wandb=={}.*"]}
TENSORBOARD = "tensorboard==2.20.0"  # later ones do not import with the protobuf that older trackers need


@contextlib.contextmanager
def installed(wanted):
    """Yields the environment in which Python imports that release."""
    name, release = wanted.split("==")
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
        packages = [TENSORBOARD, *(one.format(release) for one in REQUIREMENTS[name])]
        subprocess.run([*install, "--target", folder, *packages], check=True)
        yield os.environ | OFFLINE | {"PYTHONPATH": folder}


def blank_database_of(release):
    program = "from bridge.sinks.mlflow.new_sqlite import sql_by_migrating; print(sql_by_migrating())"
    with installed(f"mlflow=={release}") as env, tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output([sys.executable, "-c", program], env=env, cwd=folder, text=True)


def store_schemas():
    with ThreadPoolExecutor(2) as pool:
        by_release = dict(zip(mlflow.RELEASES, pool.map(blank_database_of, mlflow.RELEASES), strict=True))
    SHIPPED.write_bytes(lzma.compress(json.dumps(by_release).encode(), preset=1))


def passes(wanted):
    with installed(wanted) as env:
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--disable-warnings"]
        pytest += TESTS[wanted.split("==")[0]]
        done = subprocess.run(pytest, env=env, capture_output=True, text=True)
    print(
        wanted,
        done.stdout[-3000:] + done.stderr[-1000:] if done.returncode else done.stdout.splitlines()[-1],
        flush=True,
    )
    return done.returncode == 0


def main(words):
    wanted = [
        one
        for word in words or RELEASES
        for one in ([word] if "==" in word else (f"{word}=={release}" for release in RELEASES[word]))
    ]
    with ThreadPoolExecutor(2) as pool:
        return int(not all(list(pool.map(passes, wanted))))


if __name__ == "__main__":
    sys.exit(store_schemas() if sys.argv[1:] == ["--store-schemas"] else main(sys.argv[1:]))
