"""Syncs a training's folder in another process, which can neither disturb the training nor hold it up."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from bridge.commands.options import Options
from bridge.model.redaction import redacted_text
from bridge.sinks.mlflow.uris import tracking_uri

_log = logging.getLogger("runbridge")
# Not `-m bridge`, which would run a file of that name in the training's directory.
_MAIN = "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; from bridge.cli import main; main()"
_INSTALLED_IN = str(Path(__file__).parents[2])
_COLLECTIONS = ("experiment", "project")
_NOT_FOR_A_CALLBACK = ("watch", "as_json", "shard", "scheduler", "since")


class Delivery:
    def __init__(self, folders: Sequence[Path], options: Options, given: Options) -> None:
        """`given` are the callback's own options, and `options` have those of the options file too."""
        self._options = options
        self._arguments = ["sync", *map(str, folders), *_flags(options, given)]
        self._overruled = _overruled_flags(given)
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def start_if_idle(self) -> None:
        if self._ends_within(0):
            self._start("--quiet")

    def finish(self, timeout: float) -> None:
        self._stop()  # the last sync sends whatever this one has not
        try:
            self._start()
            if not self._ends_within(timeout):
                _log.warning("runbridge: the tracker did not answer within %g s; %s", timeout, self._advice())
        except KeyboardInterrupt:
            _log.warning("runbridge: the sync was interrupted; %s", self._advice())
            raise
        finally:
            self._stop()

    def _advice(self) -> str:
        """Names a command that works from any directory and shell. The record has the experiment and the project."""
        options, words = self._options, ["runbridge", *self._arguments]
        if "mlflow" in options.to:
            words += ["--tracking-uri", redacted_text(tracking_uri(options.tracking_uri))]
        if "wandb" in options.to and (entity := options.entity or os.environ.get("WANDB_ENTITY")):
            words += ["--entity", entity]
        return f"`{shlex.join(words)}` sends the rest"

    def _start(self, *flags: str) -> None:
        if not self._options.to:
            return
        command = [sys.executable, "-c", _MAIN, _INSTALLED_IN, *self._arguments, *self._which_runs(), *flags]
        command += self._overruled
        # By variable and not by flag, as a URI may hold a password and a command line is public.
        given = {"MLFLOW_TRACKING_URI": self._options.tracking_uri, "WANDB_ENTITY": self._options.entity}
        env = {"RUNBRIDGE_RETRY_SECONDS": "10", **os.environ, **{name: one for name, one in given.items() if one}}
        output = tempfile.TemporaryFile()  # noqa: SIM115 - closed once the process has ended
        # In a session of its own, a signal to the training's process group spares it.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, start_new_session=True
        )
        self._running = process, output

    def _ends_within(self, seconds: float) -> bool:
        """Waits for the sync that is under way, and passes on what it said."""
        if self._running:
            process, output = self._running
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            if process.returncode is None:
                return False
            self._running = None
            with output:
                output.seek(0)
                said = output.read().decode(errors="replace").strip()
            self._pass_on(process.returncode, said)
        return True

    def _which_runs(self) -> list[str]:
        return ["--own-root-only"]

    def _pass_on(self, status: int, said: str) -> None:
        if status:
            _log.warning("runbridge: the sync failed; %s. %s", self._advice(), said)
        elif said:
            print(f"runbridge: {said}", file=sys.stderr, flush=True)

    def _stop(self) -> None:
        if self._running:
            (process, output), self._running = self._running, None
            process.kill()
            output.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # a signal may have interrupted a wait for it
                process.wait(5)


def _flags(options: Options, given: Options) -> list[str]:
    """The options that the sync cannot find in the record or in the options file."""
    flags = {
        "--to": options.to,
        "--files": given.files,
        "--drop": given.drop,
        "--include": given.include,
        "--exclude": given.exclude,
        "--pattern": given.pattern,
        "--rename": tuple(f"{old}={new}" for old, new in given.rename.items()),
    }
    if "names" in given.model_fields_set:
        flags["--names"] = (given.names,)
    if options.config:
        flags["--config"] = (str(options.config),)
    # The record has these too, but only a flag asks for a copy of a run that lives elsewhere.
    flags |= {Options.spelled(name): (value,) for name in _COLLECTIONS if (value := getattr(given, name))}
    words = [word for flag, values in flags.items() for value in values for word in (flag, value)]
    return (
        words
        + ["--no-media"] * given.no_media
        + ["--keep-ids"] * given.keep_ids
        + ["--without-login"] * options.without_login
    )


def _overruled_flags(given: Options) -> list[str]:
    """Make the sync ignore the options file where the callback has its own option, or can have none."""
    by_key = (f"{name}.{key}" for name in ("tags", "params") for key in getattr(given, name))
    return [f"--overruled={name}" for name in (*_NOT_FOR_A_CALLBACK, *given.given(), *by_key)]
