"""Runs in each Python that the command of `runbridge run` starts, as only that has this folder in PYTHONPATH.

It gives a Trainer the callback, and sends printed lines on at once. That Python may be old, and may lack runbridge.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import stat
import sys
import time

TYPE_CHECKING = False  # importing `typing` would slow each start down
if TYPE_CHECKING:
    from typing import Any

# A module with a class Trainer, the method that adds the callback, and runbridge's module for it.
TRAINERS = {
    "transformers.trainer": ("__init__", "huggingface"),
    "lightning.pytorch.trainer.trainer": ("fit", "lightning"),
    "pytorch_lightning.trainer.trainer": ("fit", "lightning"),
}
BURST_BYTES, FLOOD_BYTES_A_SECOND = 32_000, 100_000


@functools.lru_cache(maxsize=1)
def say(message: str) -> None:
    print(f"runbridge: {message}, so only the console and the framework's own files are recorded", file=sys.stderr)


def add_callback(trainer: object, framework: str) -> None:
    found = importlib.util.find_spec("bridge")  # it may be the training's own module of that name
    if not (found and os.path.isdir(os.path.join(os.path.dirname(found.origin or ""), "running", "hook"))):
        say(f"{sys.executable} cannot import runbridge")
        return
    try:
        importlib.import_module(f"bridge.callbacks.{framework}").add_automatically(trainer)
    except Exception as error:
        say(f"the callback could not be added ({type(error).__name__}: {error})")


def patch(module: "Any") -> None:
    name, framework = TRAINERS[module.__name__]
    method = getattr(module.Trainer, name)

    @functools.wraps(method)
    def with_the_callback(self: object, *args: object, **options: object) -> object:
        if name != "__init__":
            add_callback(self, framework)
        result = method(self, *args, **options)
        if name == "__init__":
            add_callback(self, framework)
        return result

    setattr(module.Trainer, name, with_the_callback)


class Finder:
    """Leaves the finding to the others, and patches a Trainer once its module has run."""

    def find_spec(self, name: str, *where: "Any") -> "Any":
        others = (finder for finder in sys.meta_path if name in TRAINERS and finder is not self)
        spec: Any = next(
            filter(None, (one.find_spec(name, *where) for one in others if hasattr(one, "find_spec"))), None
        )
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                run(module)
                with contextlib.suppress(AttributeError, KeyError):
                    patch(module)

            spec.loader.exec_module = exec_module
        return spec


def send_lines_at_once(stream: "Any") -> None:
    """Into a pipe, Python holds lines back for hours, and loses them when it is killed. A flood stays buffered."""
    write, flush, clock = stream.buffer.write, stream.buffer.flush, time.monotonic
    backlog, last, is_flood = 0.0, clock(), False

    def measuring(data: bytes) -> object:
        nonlocal backlog, last, is_flood
        try:
            written, now = write(data), clock()
        except RuntimeError:  # a signal's handler prints, while the buffer is busy sending a line
            return stream.buffer.raw.write(data)
        backlog = min(max(backlog - (now - last) * FLOOD_BYTES_A_SECOND, 0) + (written or 0), 2 * BURST_BYTES)
        last = now
        if is_flood != (backlog > BURST_BYTES):
            is_flood = not is_flood
            with contextlib.suppress(ValueError):  # the program has taken the buffer for a stream of its own
                stream.reconfigure(line_buffering=not is_flood)
        return written

    def flush_unless_busy() -> None:
        with contextlib.suppress(RuntimeError):
            flush()

    stream.reconfigure(line_buffering=True)
    stream.buffer.write, stream.buffer.flush = measuring, flush_unless_busy


def run_the_users_own() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Finder())  # type: ignore[arg-type,unused-ignore]
    with contextlib.suppress(AttributeError, OSError):
        if stat.S_ISFIFO(os.fstat(1).st_mode) and not sys.stdout.write_through:  # type: ignore[union-attr]
            send_lines_at_once(sys.stdout)
    run_the_users_own()
