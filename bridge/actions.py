"""What each command of `cli.py` does. Each returns the exit status."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bridge.commands import config, survey
from bridge.commands.options import Command, Options
from bridge.commands.results import Report
from bridge.commands.terminal import Terminal
from bridge.errors import UsageError
from bridge.model import Run

# Each action imports what it alone needs, so that the others start sooner.


def act(name: str, paths: tuple[str, ...], typed: dict[str, Any], environment: Mapping[str, str]) -> int:
    """`environment` is for the command of `runbridge run`."""
    if name == "run":
        from bridge.running.front import run_command

        return run_command(paths, Options.parse("sync", os.devnull, **typed), environment)
    acts_as, action = _ACTIONS[name]
    fixed = _FOR_THE_VIEWER if name == "ui" else {}
    options = config.configured(Options.parse(acts_as, paths, **typed, **fixed), is_a_terminal=True)
    if options.command != "inspect" and not options.to:
        raise UsageError("give --to mlflow or --to wandb, or set `to` in runbridge.toml")
    terminal = Terminal(options)
    try:
        with terminal.debug_log():
            return action(options, terminal)
    except survey.NoRunError as error:
        terminal.refused(str(error), error.report)
        return 2


def refuse(message: str, as_json: bool = False) -> None:
    Terminal(Options.parse("sync", ".", as_json=as_json)).refused(message, Report())


def _one_pass(options: Options, terminal: Terminal) -> Report[Any]:
    from bridge.syncing.engine import one_pass

    with terminal.progress() as progress:
        return one_pass(options, progress)


def _sync(options: Options, terminal: Terminal) -> int:
    from bridge.syncing.engine import watch

    if not options.watch:
        return terminal.synced(_one_pass(options, terminal))
    with contextlib.suppress(KeyboardInterrupt):
        for report in watch(options):
            terminal.watched(report)
    return 0


def _verify(options: Options, terminal: Terminal) -> int:
    return terminal.verified(_one_pass(options, terminal))


def _status(options: Options, terminal: Terminal) -> int:
    return terminal.standing(_one_pass(options, terminal))


def _inspect(options: Options, terminal: Terminal) -> int:
    from bridge.commands.comparison import Comparison

    report = survey.inspect(options)
    if options.report:
        from bridge.pages.sharding_page import sharding_page

        layouts = [(run.name, run.sharding) for run in report if run.sharding]
        if not layouts:
            raise UsageError("--report: no run here records arrays or parallel sizes")
        _write_page(options.report, sharding_page(layouts), report)
    if options.table or options.sort or options.columns:
        comparison = Comparison(report.runs, options.sort, options.columns)
        report.runs = comparison.runs
        return terminal.compared(report, comparison)
    return terminal.inspected(report)


def _diff(options: Options, terminal: Terminal) -> int:
    from bridge.pages.difference_page import difference_page
    from bridge.pages.differences import Differences

    runs = survey.two_runs(options)
    report: Report[Run] = Report(list(runs))
    if options.report:
        _write_page(options.report, difference_page(*runs), report)
    return terminal.differed(report, Differences.between(*runs))


def _export(options: Options, terminal: Terminal) -> int:
    from bridge.commands.export import export

    return terminal.concluded(export(options))


def _ui(options: Options, terminal: Terminal) -> int:
    from bridge.viewer.viewing import view

    with contextlib.suppress(KeyboardInterrupt):
        view(options, terminal)
    return 0


def _write_page(page: Path, html: str, report: Report[Run]) -> None:
    try:
        page.write_text(html, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--report: cannot write {page} ({error.strerror})") from None
    report.directions.append(f"Wrote {page}")


_FOR_THE_VIEWER: dict[str, Any] = {"to": "mlflow", "experiment": "runbridge", "yes": True}
_ACTIONS: dict[str, tuple[Command, Callable[[Options, Terminal], int]]] = {
    "sync": ("sync", _sync),
    "verify": ("verify", _verify),
    "status": ("status", _status),
    "resend": ("resend", _sync),
    "retract": ("retract", _sync),
    "inspect": ("inspect", _inspect),
    "diff": ("inspect", _diff),
    "export": ("inspect", _export),
    "ui": ("sync", _ui),
}
