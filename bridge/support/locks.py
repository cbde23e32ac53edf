"""File locks, which the system releases when their holder is killed."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bridge.errors import TerminalError
from bridge.support.words import cause_of, duration_text

WAIT_SECONDS = 3600


def machine_lock_file(name: str) -> str:
    """One path for all of a user's processes. TMPDIR and the cache differ between a shell, cron and a batch job."""
    base = "/tmp" if os.name == "posix" and os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    return os.path.join(base, f"runbridge-locks-{user_id()}", name)


def user_id() -> str:
    return str(os.getuid()) if hasattr(os, "getuid") else ""


@contextlib.contextmanager
def locked(
    path: str, check_stop: Callable[[], None] = lambda: None, most_seconds: int = WAIT_SECONDS
) -> Iterator[None]:
    import filelock  # it brings asyncio, and a sync that writes nothing takes no lock

    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path, thread_local=False)
        for _ in range(most_seconds):
            check_stop()
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=1, poll_interval=0.02)
                break
        else:
            raise TerminalError(f"another sync has held {path} for {duration_text(most_seconds)}")
    except (OSError, NotImplementedError) as error:
        raise TerminalError(f"cannot write {path} ({cause_of(error)})") from None
    try:
        yield
    finally:
        lock.release()
