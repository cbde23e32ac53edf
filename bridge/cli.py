"""The `runbridge` command line. It imports `actions.py` only once a command runs, so that `--help` is quick."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import click

from bridge.commands.help_texts import EXAMPLES, OVERVIEW, SUMMARIES
from bridge.commands.options import Options
from bridge.errors import UsageError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""With Python's few hundred, a tenth of a short command goes into collecting nothing."""
_CHOOSING = ("config", "drop", "rename", "include", "exclude", "pattern")
_OF_CALLBACKS = tuple(name for name, flag in Options.flags().items() if flag.callbacks)
_OWN_OPTIONS = {
    "diff": (*_CHOOSING, "report", "as_json", "verbose"),
    "run": ("folder", "no_sync", "timeout", "interval", "quiet", *_CHOOSING, *_OF_CALLBACKS),
    "export": (
        "out",
        "format",
        *_CHOOSING,
        "names",
        "since",
        "skip_empty",
        "stale_after",
        "strict",
        "quiet",
        "verbose",
    ),
    "ui": ("port", *_CHOOSING, "files", "no_media", "group", "names", "since", "stale_after", "verbose"),
}
"""The options of the commands that act as `sync` or `inspect`, and so are in no `Flag.only`."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}, epilog=OVERVIEW)
@click.version_option(package_name="runbridge")
def command() -> None:
    """Sync training output folders into MLflow or Weights & Biases, exactly once."""


def _parameters(name: str) -> Iterator[click.Parameter]:
    number, metavar = {"diff": (2, "A B"), "run": (-1, "-- COMMAND...")}.get(name, (-1, "PATH..."))
    yield click.Argument(["paths"], nargs=number, required=True, metavar=metavar, type=click.Path(readable=False))
    for option, flag in Options.flags().items():
        if name in flag.only or option in _OWN_OPTIONS.get(name, ()):
            default = Options.model_fields[option].default
            yield click.Option(
                [Options.spelled(option), option],
                is_flag=default is False or None,
                multiple=default in ((), {}),
                type=click.Path(readable=False) if flag.metavar in ("FILE", "DIR") else None,
                metavar=flag.metavar,
                help=flag.help,
                hidden=flag.help is None,
            )


def _subcommand(name: str) -> click.Command:
    @click.pass_obj
    def call(environment: Mapping[str, str], /, paths: tuple[str, ...], **given: Any) -> int:
        from bridge.actions import act

        typed = {option: value for option, value in given.items() if value not in (False, ())}
        return act(name, paths, typed, environment)

    context = {"allow_interspersed_args": name != "run"}
    return click.Command(name, context, call, list(_parameters(name)), SUMMARIES[name], EXAMPLES[name])


for _name in SUMMARIES:
    command.add_command(_subcommand(_name))


@contextlib.contextmanager
def _terminating_as_interrupt() -> Iterator[list[int]]:
    """SIGTERM stops a sync as cleanly as Ctrl-C does."""
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


def run(arguments: list[str], environment: Mapping[str, str] = os.environ) -> int:
    """Returns the exit status, or minus a signal. `environment` is for the command of `runbridge run`."""
    with _terminating_as_interrupt() as received:
        try:
            return int(command.main(arguments, "runbridge", standalone_mode=False, obj=environment) or 0)
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except UsageError as error:
            from bridge.actions import refuse

            refuse(str(error), as_json="--json" in arguments)
            return 2
        except click.Abort:
            click.echo("error: interrupted; the next sync sends what is missing", err=True)
            return 128 + (received[0] if received else signal.SIGINT)


def main() -> None:
    logging.disable(logging.INFO)  # libraries' chatter would break the silence of --quiet
    environment = dict(os.environ)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, and use none
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # one may send away all that is validated
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(sys.argv[1:], environment)
    gc.freeze()  # or the exit would search all that is left for garbage
    if status < 0:
        from bridge.running.signals import die_by

        die_by(-status)
    # Python's own exit would wait for a worker that a dead tracker holds, and fail on output that cannot be written.
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        os._exit(status)
    if any(thread.name.startswith("runbridge_") for thread in threading.enumerate()):
        os._exit(status)
    sys.exit(status)
