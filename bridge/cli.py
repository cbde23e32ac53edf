"""The `runbridge` command."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import click

from bridge.commands import config, survey
from bridge.commands.comparison import Comparison
from bridge.commands.help_texts import EXAMPLES, OVERVIEW
from bridge.commands.options import Command, Options
from bridge.commands.results import Report, Standing
from bridge.commands.terminal import Terminal
from bridge.errors import UsageError
from bridge.model import Run
from bridge.pages.difference_page import difference_page
from bridge.pages.differences import Differences
from bridge.pages.sharding_page import sharding_page
from bridge.syncing.engine import one_pass, watch

Action = Callable[[Options, Terminal], int]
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


def _add_command(name: str, call: Callable[..., int], help: str | None, **settings: Any) -> None:
    def with_what_was_typed(**given: Any) -> int:
        return call(**{option: value for option, value in given.items() if value not in (False, ())})

    parameters = list(_parameters(name))
    command.add_command(click.Command(name, settings, with_what_was_typed, parameters, help, EXAMPLES[name]))


def _subcommand(name: str, acts_as: Command | None = None, **fixed: Any) -> Callable[[Action], None]:
    def register(action: Action) -> None:
        def call(**typed: Any) -> int:
            given = Options.parse(acts_as or cast(Command, name), **typed, **fixed)
            options = config.configured(given, is_a_terminal=True)
            if options.command != "inspect" and not options.to:
                raise UsageError("give --to mlflow or --to wandb, or set `to` in runbridge.toml")
            terminal = Terminal(options)
            try:
                with terminal.debug_log():
                    return action(options, terminal)
            except survey.NoRunError as error:
                terminal.refused(str(error), error.report)
                return 2

        _add_command(name, call, action.__doc__)

    return register


@_subcommand("sync")
def _sync(options: Options, terminal: Terminal) -> int:
    """Send the runs below PATH to a tracker.

    Only what the tracker lacks is sent, and what the files now show as wrong is taken back. So it is safe to run at any
    time, and again and again.
    """
    if options.watch:
        with contextlib.suppress(KeyboardInterrupt):
            for report in watch(options):
                terminal.watched(report)
        return 0
    with terminal.progress() as progress:
        report = one_pass(options, progress)
    return terminal.synced(report)


@_subcommand("verify")
def _verify(options: Options, terminal: Terminal) -> int:
    """Check that a tracker has all that the folders hold.

    It reads every point back, and names what is missing, changed or doubled. Give it the options that the sync had.
    """
    with terminal.progress() as progress:
        report = one_pass(options, progress)
    return terminal.verified(report)


@_subcommand("status")
def _status(options: Options, terminal: Terminal) -> int:
    """Say which runs wait for a sync, fail, have died, or have lost their folders.

    It changes nothing, and exits with 1 if a run is pending or failing. Give it the options that the sync has.
    """
    with terminal.progress() as progress:
        report = one_pass(options, progress)
    return terminal.standing(Standing.of(report))


@_subcommand("resend")
def _resend(options: Options, terminal: Terminal) -> int:
    """Send the runs below PATH clean, with this call's options, and retire the old ones.

    What people added goes along. It also moves a run to another --experiment, and brings a deleted one back.
    """
    with terminal.progress() as progress:
        report = one_pass(options, progress)
    return terminal.synced(report)


@_subcommand("retract")
def _retract(options: Options, terminal: Terminal) -> int:
    """Delete the runs below PATH from the tracker, and keep them away.

    No file is touched. Only `runbridge resend` sends them again.
    """
    with terminal.progress() as progress:
        report = one_pass(options, progress)
    return terminal.synced(report)


@_subcommand("inspect")
def _inspect(options: Options, terminal: Terminal) -> int:
    """Show the runs below PATH, and send nothing."""
    report = survey.inspect(options)
    if options.report:
        layouts = [(run.name, run.sharding) for run in report if run.sharding]
        if not layouts:
            raise UsageError("--report: no run here records arrays or parallel sizes")
        _write_page(options.report, sharding_page(layouts))
        report.directions.append(f"Wrote {options.report}")
    if options.table or options.sort or options.columns:
        comparison = Comparison(report.runs, options.sort, options.columns)
        report.runs = comparison.runs
        return terminal.compared(report, comparison)
    return terminal.inspected(report)


@_subcommand("diff", acts_as="inspect")
def _diff(options: Options, terminal: Terminal) -> int:
    """Show what differs between two runs.

    That is their params, versions, hardware, results and speed, and each array's partition and bytes per device. With
    --report, a page also has their curves and layouts side by side.
    """
    runs = survey.two_runs(options)
    report: Report[Run] = Report(list(runs))
    if options.report:
        _write_page(options.report, difference_page(*runs))
        report.directions.append(f"Wrote {options.report}")
    return terminal.differed(report, Differences.between(*runs))


@_subcommand("export", acts_as="inspect")
def _export(options: Options, terminal: Terminal) -> int:
    """Write the runs below PATH as two tables: a row for each run, and one for each point.

    Nothing is sampled, and secrets are redacted as for a tracker.
    """
    from bridge.commands.export import export

    return terminal.concluded(export(options))


def _run(paths: tuple[str, ...], **typed: Any) -> int:
    """Run any command as it is, record it into a folder, and sync it however it ends.

    Its console is kept with each line's time, with its git state, hardware and load. A Trainer or a Lightning training
    in it gets the callback by itself. The exit status is the command's.
    """
    from bridge.running.front import run_command

    return run_command(paths, Options.parse("sync", os.devnull, **typed), click.get_current_context().obj)


_add_command("run", _run, _run.__doc__, allow_interspersed_args=False)


@_subcommand("ui", acts_as="sync", to="mlflow", experiment="runbridge", yes=True)
def _ui(options: Options, terminal: Terminal) -> int:
    """Show the runs below PATH in MLflow's UI, and follow them as they grow.

    It needs no tracker and writes nothing in PATH. Only this machine can reach it. Ctrl-C ends it.
    """
    from bridge.viewer.viewing import view

    with contextlib.suppress(KeyboardInterrupt):
        view(options, terminal)
    return 0


def _write_page(page: Path, html: str) -> None:
    try:
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--report: cannot write {page} ({error.strerror})") from None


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
            Terminal(Options.parse("sync", ".", as_json="--json" in arguments)).refused(str(error), Report())
            return 2
        except click.Abort:
            Terminal(Options.parse("sync", ".")).error("interrupted; the next sync sends what is missing")
            return 128 + (received[0] if received else signal.SIGINT)


def main() -> None:
    logging.disable(logging.INFO)  # libraries' chatter would break the silence of --quiet
    environment = dict(os.environ)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    status = run(sys.argv[1:], environment)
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
