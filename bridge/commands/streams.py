"""Writing to stdout and stderr safely: no failure ends a sync, and the debug log holds no secret."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any, TextIO, cast

from bridge.commands.widgets import plain
from bridge.model.redaction import redacted_text


class LossyStream:
    """A full disk or a closed pipe loses what is printed, and must not end a sync."""

    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):  # cron's locale may be ASCII
            with contextlib.suppress(OSError):
                stream.reconfigure(errors="backslashreplace")
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            self.failure = error

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(plain(line).plain for line in redacted_text(super().format(record)).split("\n"))


@contextlib.contextmanager
def debug_log_to(stream: LossyStream) -> Iterator[None]:
    logger, handler = logging.getLogger("runbridge"), logging.StreamHandler(cast(TextIO, stream))
    handler.setFormatter(_Redacting("%(asctime)s %(message)s"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logging.disable(logging.NOTSET)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
