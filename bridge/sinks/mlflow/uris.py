"""What kind of store a tracking URI names."""

from __future__ import annotations

import os
import re

_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)([^?]+)(\?.*)?")


def tracking_uri(given: str | None = None) -> str:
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
