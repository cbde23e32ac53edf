"""One HTTP request to a tracking server, with the user's MLflow login and without MLflow's retries."""

from __future__ import annotations

import contextlib
import errno
import inspect
import os
import re
from collections.abc import Callable
from typing import IO, Any, cast

from requests import Response
from urllib3 import Retry
from urllib3.exceptions import HTTPError, InvalidHeader

from bridge.errors import SinkError, TerminalError, TransientError
from bridge.model.redaction import redacted_text
from bridge.sinks.mlflow.failures import brief, error_for, missing_package

Consumer = Callable[[IO[bytes]], bytes]

_TIMEOUT_SECONDS = 60
NAME_THE_FILE = (
    "if the server in runbridge.toml is to get the login that you set for another, add --config runbridge.toml"
)


def _login_helper() -> Callable[[str], Any]:
    try:
        from mlflow.utils.credentials import get_default_host_creds
    except ImportError:  # before 2.11
        from mlflow.tracking._tracking_service.utils import _get_default_host_creds as get_default_host_creds
    return get_default_host_creds  # type: ignore[no-any-return]


def is_possible() -> bool:
    """The two helpers that apply a user's authentication are not a stable API."""
    try:
        from mlflow.utils.rest_utils import http_request

        _login_helper()
    except ImportError:
        return False
    return {"max_retries", "raise_on_status", "retry_codes"} <= inspect.signature(http_request).parameters.keys()


def _host(uri: str, has_login: bool) -> Any:
    from mlflow.utils.rest_utils import MlflowHostCreds

    if uri.startswith("databricks"):
        from mlflow.utils.databricks_utils import get_databricks_host_creds

        return get_databricks_host_creds(uri)
    host = _login_helper()(uri)
    trust = {"ignore_tls_verification": host.ignore_tls_verification, "server_cert_path": host.server_cert_path}
    return host if has_login else MlflowHostCreds(uri, **trust)


def request(
    uri: str,
    method: str,
    path: str,
    has_login: bool,
    more_seconds: float = 0,
    consume: Consumer | None = None,
    **options: Any,
) -> bytes:
    """With `consume` the reply is streamed into that, and its result is returned."""
    from mlflow.exceptions import MlflowException
    from mlflow.utils.rest_utils import http_request

    timeout = float(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", _TIMEOUT_SECONDS)) + more_seconds
    once = {"max_retries": 0, "retry_codes": (), "raise_on_status": False} | ({"stream": True} if consume else {})
    try:
        response: Response = http_request(_host(uri, has_login), path, method, timeout=timeout, **once, **options)
    except ImportError as error:
        raise TerminalError(missing_package(error, "the login that MLflow's variables ask for")) from None
    except MlflowException as error:
        raise unreachable(str(error)) from None
    # After a 301 or 302 a POST goes on as a GET, and to another host without the login.
    if response.history and (response.request.method != method or response.status_code == 401):
        target = redacted_text(response.url.partition("?")[0].removesuffix(path))
        raise TerminalError(
            f"it redirects to {target} (HTTP {response.history[0].status_code}); if that is the server, "
            "give it as --tracking-uri"
        )
    if response.status_code in (401, 403) and not has_login:
        raise TerminalError(f"it wants a login (HTTP {response.status_code}); {NAME_THE_FILE}")
    return content_of(response, consume)


def content_of(response: Response, consume: Consumer | None) -> bytes:
    if not response.ok:
        raise error_for(response.status_code, f"HTTP {response.status_code}: {_reason(response)}", _wait(response))
    return _streamed(response, consume) if consume else response.content


def _streamed(response: Response, consume: Consumer) -> bytes:
    response.raw.decode_content = True
    try:
        with response:
            return consume(cast(IO[bytes], response.raw))
    except (HTTPError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise TerminalError(f"a download cannot be stored on this machine ({error})") from None
        raise unreachable(str(error)) from None


def _reason(response: Response) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return brief(response.json()["message"])
    is_page = response.text.lstrip().startswith("<")
    return response.reason if is_page or not response.text else brief(response.text)


def _wait(response: Response) -> float | None:
    with contextlib.suppress(InvalidHeader):
        return Retry().parse_retry_after(
            response.headers.get("Retry-After", response.headers.get("RateLimit-Reset", ""))
        )
    return None


def unreachable(message: str) -> SinkError:
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return TerminalError("its certificate is not trusted; set MLFLOW_TRACKING_SERVER_CERT_PATH")
    if "WRONG_VERSION_NUMBER" in message:
        return TerminalError("it does not speak HTTPS; try http://")
    if "Invalid url" in message:
        return TerminalError("this is not a valid URL")
    cause = re.search(r"\[Errno -?\d+\] ([\w ]+)|(timed out|Remote end closed connection|Connection aborted)", message)
    return TransientError(f"cannot be reached ({(cause[1] or cause[2]) if cause else message[-200:]})")
