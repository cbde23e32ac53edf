"""A tracking server's REST API: calls with JSON, pages, and several requests at once."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from bridge.errors import TerminalError
from bridge.sinks.pace import Pace

T = TypeVar("T")
R = TypeVar("R")

_PREFIX = "/api/2.0/mlflow/"
_CONNECTIONS = 4
_HEAVY_BATCH = 1000


def parsed(reply: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(reply))
    except (ValueError, TypeError):
        raise TerminalError("the reply is not MLflow's; is this a tracking server, or a login page?") from None


def as_dict(pairs: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Tags or params, which a reply lists with `key` and `value`."""
    return {pair["key"]: pair.get("value", "") for pair in pairs}


class Api:
    def __init__(
        self, send: Callable[..., bytes], has_login: bool, pace: Pace, seconds_between_searches: Callable[[], float]
    ) -> None:
        """`send` makes one request, from its method, its path and options."""
        self._send, self._pace, self._seconds_between_searches = send, pace, seconds_between_searches
        self.has_login = has_login
        self._pool = ThreadPoolExecutor(_CONNECTIONS, "runbridge-mlflow")

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def request(self, method: str, path: str, **options: Any) -> bytes:
        return self._pace.call(partial(self._send, method, path, **options))

    def call(self, method: str, endpoint: str, **fields: Any) -> dict[str, Any]:
        fields = {key: value for key, value in fields.items() if value is not None}
        options: dict[str, Any] = {"params" if method == "GET" else "json": fields}
        if len(fields.get("metrics", ())) >= _HEAVY_BATCH:
            # A connection that is kept stays with one of the server's workers, while the others may be idle.
            options["extra_headers"] = {"Connection": "close"}
        if endpoint == "runs/search":
            self._pace.take_turn(self._seconds_between_searches())
        return parsed(self.request(method, _PREFIX + endpoint, **options))

    def pages(self, method: str, endpoint: str, field: str, **fields: Any) -> Iterator[Any]:
        token = None
        while True:
            reply = self.call(method, endpoint, page_token=token, **fields)
            yield from reply.get(field, [])
            if not (token := reply.get("next_page_token")):
                return

    def concurrently(self, work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """In order. After a failure it waits for what is in flight, so that a read-back sees all that was stored."""
        flying: deque[Future[R]] = deque()
        try:
            for item in items:
                flying.append(self._pool.submit(work, item))
                if len(flying) > 2 * _CONNECTIONS:
                    yield flying.popleft().result()
            while flying:
                yield flying.popleft().result()
        finally:
            for future in [future for future in flying if not future.cancel()]:
                future.exception()
