"""Real trackers and storage on loopback, for the tests and the benchmarks."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB_API_KEY": "x" * 40,
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def _answers(url):
    with contextlib.suppress(requests.RequestException):
        return requests.get(url, timeout=5).status_code < 500
    return False


@contextlib.contextmanager
def running(command, ready_url=None, **options):
    """Ends the process and its children."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            if ready_url:
                wait_until(lambda: process.poll() is not None or _answers(ready_url))
                assert process.poll() is None, f"{command} ended with status {process.returncode}"
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def mlflow_server(folder, store=None, workers=1, port=None):
    port = port or free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--backend-store-uri", store or f"sqlite:///{folder}/server.db", "--workers", str(workers)]
    command += ["--artifacts-destination", f"{folder}/artifacts"]
    env = os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    url = f"http://127.0.0.1:{port}"
    with running(command, f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0", cwd=folder, env=env):
        yield url


class StandIn:
    """The controls of `wandb_standin.py`."""

    def __init__(self, url):
        self.url = url

    def runs(self, project=None):
        return [run for run in requests.get(f"{self.url}/_runs").json() if project in (None, run["project"])]

    def requests(self):
        return requests.get(f"{self.url}/_requests").json()

    def faults(self, *rules):
        requests.post(f"{self.url}/_faults", json=list(rules)).raise_for_status()


@contextlib.contextmanager
def wandb_standin(*arguments):
    command = [sys.executable, str(Path(__file__).with_name("wandb_standin.py")), *arguments]
    with running(command, stdout=subprocess.PIPE, text=True) as process:
        yield StandIn(process.stdout.readline().strip())


def postgres_programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).parent


@contextlib.contextmanager
def postgres():
    programs, port = postgres_programs(), free_port()
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, "postgres")
        quiet = {"check": True, "stdout": subprocess.DEVNULL, "cwd": folder, **user}
        subprocess.run(
            [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"], **quiet
        )
        control = [programs / "pg_ctl", "-D", "data", "-w", "-l", "log"]
        subprocess.run([*control, "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start"], **quiet)
        try:
            yield f"postgresql+psycopg2://postgres@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **quiet)
