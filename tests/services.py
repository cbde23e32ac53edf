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
    "DOCKER_HOST": "unix:///nonexistent/docker.sock",
}
ADMIN = "admin", "a-dummy-password"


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
def mlflow_server(folder, store=None, workers=1, port=None, artifacts=None, options=(), variables=()):
    """RUNBRIDGE_SERVER_PYTHON names the Python of another MLflow."""
    port, python = port or free_port(), Path(os.environ.get("RUNBRIDGE_SERVER_PYTHON", sys.executable))
    command = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), *options]
    command += ["--backend-store-uri", store or f"sqlite:///{folder}/server.db", "--workers", str(workers)]
    command += ["--artifacts-destination", artifacts or f"{folder}/artifacts"]
    env = os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(variables)
    env["PATH"] = f"{python.parent}{os.pathsep}{env['PATH']}"  # older ones start gunicorn by its name
    url = f"http://127.0.0.1:{port}"
    with running(command, f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0", cwd=folder, env=env):
        yield url


@contextlib.contextmanager
def s3_server(log=subprocess.DEVNULL):
    """Yields the variables that lead a client to it. It has the bucket `bucket`."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([sys.executable, "-u", "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], url, stderr=log):
        requests.put(f"{url}/bucket").raise_for_status()
        dummies = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1"}
        yield dummies | {"AWS_ENDPOINT_URL": url, "MLFLOW_S3_ENDPOINT_URL": url}


@contextlib.contextmanager
def guarded_mlflow_server(folder):
    """With basic auth, and with its artifacts on S3. ADMIN can log in."""
    config = folder / "auth.ini"
    config.write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{folder}/auth.db\n"
        f"admin_username = {ADMIN[0]}\nadmin_password = {ADMIN[1]}\nauth_cache_ttl_seconds = 600\n"
    )
    with s3_server() as variables:
        variables |= {"MLFLOW_AUTH_CONFIG_PATH": str(config), "MLFLOW_FLASK_SERVER_SECRET_KEY": "dummy"}
        options = ["--app-name", "basic-auth"]
        with mlflow_server(folder, artifacts="s3://bucket/runs", options=options, variables=variables) as url:
            yield url


class StandIn:
    """The controls of `wandb_standin.py`."""

    def __init__(self, url):
        self.url = url

    def runs(self, project=None):
        """Without the ledger, and the runs that were replaced."""
        runs = (run for run in self.every_run() if project in (None, run["project"]))
        return [run for run in runs if run["jobType"] != "runbridge" and "runbridge.retired" not in run["config"]]

    def every_run(self):
        return requests.get(f"{self.url}/_runs").json()

    def edit(self, run, **changes):
        """As a person would. `Run.edit` in the stand-in has the arguments."""
        path = "/".join(run[key] for key in ("entity", "project", "name"))
        requests.post(f"{self.url}/_edit/{path}", json=changes).raise_for_status()

    def requests(self):
        return requests.get(f"{self.url}/_requests").json()

    def last_upsert(self):
        return requests.get(f"{self.url}/_upsert").json()

    def faults(self, *rules):
        requests.post(f"{self.url}/_faults", json=list(rules)).raise_for_status()

    def conditions(self, **conditions):
        requests.post(f"{self.url}/_conditions", json=conditions).raise_for_status()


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


@contextlib.contextmanager
def mariadb():
    """Yields a function that makes an empty database, and returns its URI."""
    import pymysql

    def connection():
        with contextlib.suppress(pymysql.OperationalError):
            return pymysql.connect(host="127.0.0.1", port=port, user="root")

    def new_database(name):
        with wait_until(connection) as db:
            db.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return f"mysql+pymysql://root@127.0.0.1:{port}/{name}"

    port, daemon = free_port(), shutil.which("mariadbd") or "/usr/sbin/mariadbd"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
        subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
        options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", "--skip-grant-tables"]
        with running([daemon, *options, "--innodb-flush-log-at-trx-commit=0"]):
            yield new_database
