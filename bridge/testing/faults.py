"""Makes any sink fail on demand."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from bridge.errors import TerminalError, TransientError
from bridge.model import Attachment
from bridge.sinks import RemoteRun, Sink, Update

READS = (
    *("find_runs", "find_elsewhere", "find_sent_elsewhere", "get_run", "why_irreplaceable"),
    *("read_points", "read_file", "lacking_attachments", "file_names"),
)
WRITES = ("create", "append", "set_tags", "delete", "take_back", "carry_over", "retire")
When = Literal["before", "midway", "after"]


class FaultySink:
    """Wraps a sink, counts its calls, and fails one of them. It leaves opening and closing the sink to its owner."""

    def __init__(
        self, sink: Sink, fail: str | None = None, on_call: int = 1, when: When = "after", for_good: bool = False
    ) -> None:
        """Fails call number `on_call` of the method `fail`, or of any method with `"*"`.

        `when` says how much of the call takes effect. With `for_good` every later call fails too, as if the process
        had been killed; otherwise the failure is a passing one.
        """
        self._sink, self._fail, self._on_call, self._when, self._for_good = sink, fail, on_call, when, for_good
        self.calls: Counter[str] = Counter()
        self.attachments: list[Attachment] = []
        """Those that it has passed on."""
        self.failed = False
        self._lock = threading.Lock()

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        attribute = self._append if name == "append" else getattr(self._sink, name)
        return self._guarded(name, attribute) if name in READS + WRITES else attribute

    def _append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        self.attachments += update.attachments
        self._sink.append(run, update, progress)

    def _guarded(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            with self._lock:
                if self.failed and self._for_good:
                    raise TerminalError("killed")
                self.calls[name] += 1
                number = self.calls.total() if self._fail == "*" else self.calls[name]
                due = self._fail in ("*", name) and number == self._on_call
                self.failed |= due
            if not due:
                return method(*args, **options)
            if self._when == "midway" and name == "append":
                method(args[0], _first_half(args[1]), args[2])
            elif self._when != "before":
                method(*args, **options)
            raise TerminalError("killed") if self._for_good else TransientError("the reply was lost", retry_after=0)

        return call


def _first_half(update: Update) -> Update:
    series = [series.take(slice(len(series) // 2)) for series in update.series]
    half = replace(update, series=[one for one in series if len(one)], files={}, summary={}, status="running")
    return replace(half, attachments=update.attachments[: len(update.attachments) // 2], description=None, lineage=None)
