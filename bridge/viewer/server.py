"""Serves MLflow's UI for reading only, in a process of its own.

It is the bare web app. `mlflow server` would add a job runner, an assistant that runs commands, and a look for Docker.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bridge.sinks.mlflow import library, schema

HOST = "127.0.0.1"
_LOCAL_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""The only Host headers that are served. A web page elsewhere could otherwise reach it by DNS rebinding."""
_SEARCH = re.compile(
    r"/graphql|/(ajax-)?api/[\d.]+/mlflow/[\w/-]+/(search|search-datasets|get-latest-versions|presigned-download-url)"
)
_PORTS_TRIED = 20
# A browser's first visit would get the view for GenAI, and the panel of an assistant that is not there.
_PREFERENCES = b"""<head><script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
</script>"""


def environment(uri: str) -> dict[str, str]:
    """These variables are how `mlflow server` sets its workers up."""
    return {name: value for name, value in os.environ.items() if "MLFLOW_" not in name} | {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": schema.artifact_root(uri).as_uri(),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def load() -> None:
    library.fit_to_sqlalchemy()
    import mlflow.server  # noqa: F401


def listen(wanted_port: int) -> int:
    """Returns the port that it got."""
    from werkzeug.serving import make_server

    with _bound(wanted_port) as listening:
        port: int = listening.getsockname()[1]
        serving = make_server(HOST, port, _for_reading, threaded=True, fd=listening.fileno())
    threading.Thread(target=serving.serve_forever, daemon=True).start()
    return port


def _bound(wanted: int) -> socket.socket:
    for port in range(wanted, wanted + _PORTS_TRIED):
        with contextlib.suppress(OSError, OverflowError):
            return socket.create_server((HOST, port))
    return socket.create_server((HOST, 0))


def _for_reading(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
    """Whoever may write to MLflow can point a run at any folder, and then read that."""
    from mlflow.server import app

    path, method = request.get("PATH_INFO", ""), request["REQUEST_METHOD"]
    reads = method in ("GET", "HEAD") or (method == "POST" and _SEARCH.fullmatch(path))
    if not (reads and _LOCAL_NAME.fullmatch(request.get("HTTP_HOST", ""))):
        respond("403 Forbidden", [("Content-Type", "application/json")])
        return [b'{"error_code": "PERMISSION_DENIED", "message": "runbridge ui only shows a folder, on this machine."}']
    if path == "/":
        respond("200 OK", [("Content-Type", "text/html; charset=utf-8"), ("X-Frame-Options", "SAMEORIGIN")])
        return [Path(app.static_folder, "index.html").read_bytes().replace(b"<head>", _PREFERENCES, 1)]
    answer: Iterable[bytes] = app(request, respond)
    return answer
