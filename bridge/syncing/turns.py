"""Lets one machine at a time write to a run, on a tracker that has no lock.

A machine sets a mark of its own, and then reads all the marks back. Of two that do so at once, at least one sees the
other, and yields.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping

from bridge.errors import TransientError
from bridge.identity.state import this_machine, writers_of
from bridge.model.own_tags import WRITER_PREFIX
from bridge.parsing.cells import number
from bridge.sinks import RemoteRun, Sink
from bridge.sinks.pace import retry_seconds
from bridge.support.digests import short
from bridge.support.locks import user_id

_WRITING = "writing since "
_LONGEST_WAIT_SECONDS = 30
"""After that, the other machine's sync may have been killed. If it was not, the next sync mends what both sent."""


def this_writer() -> str:
    """The syncs that share it take turns by a lock file."""
    return short(this_machine(), user_id())


def mark(sink: Sink, is_writing: bool) -> dict[str, str]:
    """This machine's tag. No two values are equal, so even a write that began and ended between two looks shows."""
    value = f"{_WRITING}{time.time():.6f}" if is_writing else f"done {uuid.uuid4().hex[:8]}"
    return {} if sink.limits.lock_file else {WRITER_PREFIX + this_writer(): value}


def take_turn(sink: Sink, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
    """Stores the tags. Raises TransientError where another machine is writing, or has written since `run` was read."""
    own = mark(sink, is_writing=True)
    others = {key: value for key, value in writers_of(run).items() if own and key not in own}
    if wait := max(map(_seconds_to_wait, others.values()), default=0):
        raise TransientError("another machine is writing to the run", retry_after=min(wait, 1))
    sink.set_tags(run, {**own, **tags})
    if not own:
        return
    now = sink.get_run(run.collection, run.id)
    if now is None or writers_of(now) != others | own:
        if now:
            sink.set_tags(now, mark(sink, is_writing=False))
        raise TransientError("another machine is writing to the run")
    if others:
        sink.set_tags(run, dict.fromkeys(others))


def _seconds_to_wait(value: str) -> float:
    began = number(value.removeprefix(_WRITING)) if value.startswith(_WRITING) else None
    if began is None:
        return 0
    longest = min(_LONGEST_WAIT_SECONDS, retry_seconds())
    # A mark from the future shows a wrong clock, and says nothing of how long it has been there.
    return max(longest - abs(time.time() - began), 0) if began < time.time() + longest / 2 else 0
