"""Turns MLflow's failures into runbridge's, in words that name the cause."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from bridge.errors import RateLimitedError, SinkError, TerminalError, TransientError
from bridge.sinks.mlflow.batching import Batch

_LONGEST_MESSAGE = 600


class NotFoundError(TerminalError):
    pass


class ForbiddenError(TerminalError):
    pass


class RefusedError(TerminalError):
    """The request was too large or not valid."""

    batch = Batch([], {}, {})
    """What the request held."""


class TooLargeError(RefusedError):
    pass


class CollisionError(TransientError):
    """The server's database refused a row: two batches raced, or it takes two keys for the same."""


class InternalError(TransientError):
    """HTTP 500, which is the server's own, where a 502 or 503 may come from a proxy."""


def error_for(status: int, detail: str, retry_after: float | None = None) -> SinkError:
    if status == 401:
        return TerminalError(
            "the login was refused (HTTP 401); check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "or MLFLOW_TRACKING_TOKEN"
        )
    if status == 403 and "Invalid Host header" in detail:
        return TerminalError(
            "the server does not accept this name for itself (Invalid Host header); use the name that it expects, "
            "or start it with this one in --allowed-hosts"
        )
    if re.search("UniqueViolation|IntegrityError|[Dd]eadlock|Failed to set tags", detail):
        return CollisionError(detail)
    if status in (408, 429) or (status >= 500 and status != 501):
        return {429: RateLimitedError, 500: InternalError}.get(status, TransientError)(detail, retry_after)
    kinds = {400: RefusedError, 403: ForbiddenError, 404: NotFoundError, 413: TooLargeError}
    return kinds.get(status, TerminalError)(detail)


def brief(error: BaseException | str) -> str:
    text = " ".join(str(error).partition("[SQL:")[0].partition("(Background on")[0].split())
    half = _LONGEST_MESSAGE // 2
    # The cause may follow a quoted value of any length.
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"


def no_experiment_with_id(number: str) -> NotFoundError:
    return NotFoundError(f"there is no experiment with the id {number} (from MLFLOW_EXPERIMENT_ID)")


def missing_package(error: ImportError, purpose: str) -> str:
    packages = {
        "requests_auth_aws_sigv4": "requests-auth-aws-sigv4 boto3",
        "botocore": "boto3",
        "google": "google-cloud-storage",
        "azure": "azure-storage-blob azure-identity",
        "psycopg2": "psycopg2-binary",
        "MySQLdb": "mysqlclient",
    }
    module = (error.name or "").partition(".")[0]
    if not module or (not isinstance(error, ModuleNotFoundError) and module not in packages):
        return f"{purpose} needs a package that cannot be loaded ({brief(error)})"
    return f"{purpose} needs a package that is not installed: pip install {packages.get(module, module)}"


@contextlib.contextmanager
def translated() -> Iterator[None]:
    """For calls of MLflow's client."""
    try:
        yield
    except OSError as error:
        raise TerminalError(brief(error)) from None
    except Exception as error:
        if not hasattr(error, "get_http_status_code"):  # an MlflowException, told without importing MLflow
            raise
        # The client reports as a 500 what it has retried in vain, and any reply that is not JSON.
        real = re.search(r"too many (\d{3}) error responses|failed with error code (\d{3})", str(error))
        raise error_for(int(real[1] or real[2]) if real else error.get_http_status_code(), brief(error)) from None
