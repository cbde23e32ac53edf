"""What kind of store a tracking URI names, and where a person can see its runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from urllib.parse import urlencode

from bridge.sinks.mlflow import library
from bridge.sinks.mlflow.services import AZURE, DATABRICKS, Service
from bridge.support.versions import installed

_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^?]+)(\?.*)?")
_LOCAL_UI = "http://127.0.0.1:5000"


def tracking_uri(given: str | None) -> str:
    """With MLflow's own default, and a database's path made absolute."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    match = _SQLITE.fullmatch(uri)
    if match and not match[2].startswith((":memory:", "file:")):
        return match[1] + _in_a_uri(os.path.realpath(os.path.expanduser(_as_path(match[2])))) + (match[3] or "")
    return uri


def _as_path(in_a_uri: str) -> str:
    """SQLAlchemy decodes `%20` from 2.1 on, and MLflow opens the file that SQLAlchemy names."""
    if "%" not in in_a_uri:  # which saves a slow import
        return in_a_uri
    from sqlalchemy.engine import make_url

    return str(make_url(f"sqlite:///{in_a_uri}").database)


def _in_a_uri(path: str) -> str:
    return path if _as_path(path) == path else path.replace("%", "%25")


def sqlite_uri(path: os.PathLike[str]) -> str:
    return f"sqlite:///{_in_a_uri(os.path.realpath(path))}"


def sqlite_path(uri: str) -> str | None:
    match = _SQLITE.fullmatch(uri)
    return _as_path(match[2]) if match and os.path.isabs(match[2]) else None


def is_database(uri: str) -> bool:
    return bool(re.match(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://", uri))


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def mistake_in(uri: str) -> str | None:
    """MLflow would take these for folders, or for kinds of store that it does not know."""
    if re.fullmatch(r"[\w.-]{2,}:\d+(/.*)?", uri):
        return f"a server's URI starts with its scheme, as in http://{uri}"
    if re.fullmatch(r"[^:]+\.(db|sqlite3?)", uri) and not os.path.isdir(uri):
        return f"a database's URI starts with its kind, as in sqlite:///{uri}"
    return None


# Where a person can see the runs.


def ui_address(uri: str) -> str | None:
    if is_server(uri):
        return re.sub(r"//[^/]*@", "//", uri).rstrip("/")
    if uri.startswith("databricks"):
        from mlflow.utils.databricks_utils import get_databricks_host_creds

        return str(get_databricks_host_creds(uri).host).rstrip("/")
    return _LOCAL_UI if is_database(uri) else None


def link(address: str | None, service: Service, experiment_id: str, run_id: str | None = None) -> str | None:
    if address is None or service.name == AZURE.name:  # its tracking address has no pages
        return None
    if service.name == DATABRICKS.name:
        return f"{address}/ml/experiments/{experiment_id}" + (f"/runs/{run_id}" if run_id else "")
    # An experiment's own page opens on traces, and looks empty.
    query = {"workflowType": "machine_learning"}
    if workspace := os.environ.get("MLFLOW_WORKSPACE"):
        query["workspace"] = workspace
    return f"{address}/#/experiments/{experiment_id}/runs{f'/{run_id}' if run_id else ''}?{urlencode(query)}"


def charts_link(address: str, experiment_id: str) -> str:
    return f"{address}/#/experiments/{experiment_id}/runs?workflowType=machine_learning&compareRunsMode=CHART"


def ui_command(uri: str) -> str:
    start = f"{shlex.quote(sys.executable)} -m mlflow ui --backend-store-uri {shlex.quote(uri)}"
    return start if installed("mlflow") else f"{install_command()} && {start}"


def install_command() -> str:
    """For MLflow with its UI. In the version that is here, since a database's schema must match the library."""
    python, with_uv = shlex.quote(sys.executable), not find_spec("pip") and shutil.which("uv")
    install = f"uv pip install --python {python}" if with_uv else f"{python} -m pip install"
    return f"{install} mlflow=={library.version()}"
