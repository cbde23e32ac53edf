"""What the commands print. Results go to stdout; errors, warnings and progress go to stderr."""

from __future__ import annotations

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console, RenderableType
from rich.text import Text

from bridge.commands import documents
from bridge.commands.comparison import Comparison
from bridge.commands.difference_view import difference_view
from bridge.commands.options import Options
from bridge.commands.progress_bar import progress_bar
from bridge.commands.results import CHANGES, Progress, Report, Standing, SyncResult, VerifyResult
from bridge.commands.run_view import run_view
from bridge.commands.streams import LossyStream, debug_log_to
from bridge.commands.sync_view import status_view, sync_view
from bridge.commands.widgets import file_table, plain
from bridge.model import Run
from bridge.pages.differences import Differences
from bridge.support.words import counted

_MOST_MATCHES = 20
_MOST_WARNINGS = 5
_WIDTH_OF_A_PIPE = 200


class Terminal:
    def __init__(self, options: Options) -> None:
        self._options, self._quiet = options, options.quiet
        self._stdout, self._stderr = LossyStream(sys.stdout), LossyStream(sys.stderr)
        silent, width = options.quiet or options.as_json, None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
        self._out = Console(file=cast(IO[str], self._stdout), highlight=False, quiet=silent, width=width)
        self._err = Console(file=cast(IO[str], self._stderr), highlight=False)
        self._said: set[str] | None = None
        """With `--watch`: the warnings and errors of the last pass."""
        self._said_for_good: set[str] = set()

    def debug_log(self) -> contextlib.AbstractContextManager[None]:
        return debug_log_to(self._stderr) if self._options.verbose else contextlib.nullcontext()

    def progress(self) -> contextlib.AbstractContextManager[Progress]:
        is_shown = not self._quiet and not self._options.verbose and sys.stderr.isatty()
        return progress_bar(self._err) if is_shown else contextlib.nullcontext(Progress())

    def error(self, message: str) -> None:
        self._err.print(Text("error: ", "red") + plain(message), soft_wrap=True)

    def _say(self, *parts: Text) -> None:
        self._out.print(Text("  ").join(parts), soft_wrap=True)

    def _show(self, parts: Iterable[RenderableType]) -> None:
        """Without the spaces that fill a table's lines up."""
        with self._out.capture() as captured:
            for part in parts:
                self._out.print(part)
        self._stdout.write(re.sub(r" +\n", "\n", captured.get()))

    def _first_time(self, line: str) -> bool:
        said = line in self._said_for_good
        self._said_for_good.add(line)
        return not said

    def _warnings(self, report: Report[Any]) -> list[str]:
        if self._quiet and not report.strict:
            return list(dict.fromkeys(report.losses))
        lines = _capped("", report.warnings, 4 * _MOST_WARNINGS)
        lines += [line for run in report.runs for line in _capped(f"{run.name}: ", run.warnings, _MOST_WARNINGS)]
        return list(dict.fromkeys(lines))

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self._err.print(Text("warning: ", "yellow") + plain(warning), soft_wrap=True)

    def _conclude(self, report: Report[Any], warnings: list[str] | None = None, document: bool = True) -> int:
        """Returns the exit status."""
        options = self._options
        self._warn(self._warnings(report) if warnings is None else warnings)
        # A tracker's failure is said once, however many runs it kept back.
        errors = Counter(run.error for run in report.runs if run.error and run.error not in report.said_today)
        for error, number in errors.items():
            first = next(run for run in report.runs if run.error == error)
            about = "" if first.path in error else f"{first.name}: " if number == 1 else f"{counted(number, 'run')}: "
            self.error(about + error)
        for line in report.announcements:
            self._err.print(plain(line), soft_wrap=True)
        closing = list(report.directions)
        if report.ignored and not options.explain:
            closing.insert(
                0, f"Ignored {counted(len(report.ignored), 'path')}; `runbridge inspect --explain` says why."
            )
        for line in filter(self._first_time, closing):
            self._say(plain(line))
        if options.as_json and document:
            self._stdout.write(documents.as_json(report, options.explain, None if options.watch else 2) + "\n")
        if (
            (failure := self._stdout.failure)
            and self._first_time(str(failure))
            and not isinstance(failure, BrokenPipeError)
        ):
            self.error(f"cannot write to stdout ({failure.strerror})")
        return 0 if report.ok and not failure else 1

    def _explain_the_rest(self, report: Report[Any]) -> None:
        for heading, files in (("ignored", report.ignored), ("not needed", report.passed_over)):
            if files and self._options.explain:
                rows = ((_from_here(one.path), one.reason) for one in files)
                self._show([file_table((heading, "why"), rows), Text()])

    def refused(self, message: str, report: Report[Any]) -> None:
        """For wrong usage, and for finding no run."""
        self._explain_the_rest(report)
        self.error(message)
        self._conclude(report, warnings=[])

    def inspected(self, report: Report[Run]) -> int:
        for run in report.runs:
            self._show(run_view(run, unicode=self._out.encoding.startswith("utf"), width=self._out.width))
        return self.concluded(report)

    def compared(self, report: Report[Run], comparison: Comparison) -> int:
        if report.runs:
            self._show(comparison.view(self._out.width))
        return self.concluded(report, comparison.total())

    def differed(self, report: Report[Run], differences: Differences) -> int:
        self._show(difference_view(differences))
        if self._options.as_json:
            self._stdout.write(differences.model_dump_json(indent=2) + "\n")
        return self._conclude(report, document=False)

    def concluded(self, report: Report[Run], total: str = "") -> int:
        self._explain_the_rest(report)
        self._say(Text(counted(len(report), "run") + (total and f": {total}")))
        return self._conclude(report)

    def _list_results(self, report: Report[SyncResult]) -> None:
        for line in sync_view(report, self._options.dry_run):
            self._say(*line)

    def synced(self, report: Report[SyncResult]) -> int:
        self._list_results(report)
        return self._conclude(report)

    def standing(self, report: Report[SyncResult]) -> int:
        standing = Standing.of(report)
        self._warn(warnings := self._warnings(report))
        for line in status_view(standing):
            self._say(*line)
        if self._options.as_json:
            self._stdout.write(standing.model_dump_json(indent=2) + "\n")
        return 0 if standing.ok and not (report.strict and warnings) else 1

    def watched(self, report: Report[SyncResult]) -> None:
        """Prints only what is news since the last pass."""
        first, before, warnings = self._said is None, self._said or set(), self._warnings(report)

        def remarks(run: SyncResult) -> set[str]:
            return {f"{run.path} {text}" for text in (run.error, *run.warnings) if text}

        self._said = {*warnings, *(remark for run in report for remark in remarks(run))}
        runs = [run for run in report if first or run.action in CHANGES or remarks(run) - before]
        news, warnings = replace(report, runs=runs), [warning for warning in warnings if warning not in before]
        if runs:
            self._list_results(news)
        self._conclude(news, warnings, document=bool(runs or (warnings and report.ignored)))

    def verified(self, report: Report[VerifyResult]) -> int:
        several = len({run.to for run in report}) > 1
        for run in report:
            name = plain(f"{run.name} on {run.to}" if several else run.name)
            gaps = [Text(note, "dim") for note in run.notes if note.startswith("not compared")]
            if run.differences:
                # A difference is a failure, so even a quiet run names it.
                console = self._err if self._out.quiet else self._out
                console.print(Text("differs  ", "red") + name, soft_wrap=True)
                for difference in run.differences:
                    console.print(plain(f"    {difference}"), soft_wrap=True)
            elif not run.error and (gaps or len(report) <= _MOST_MATCHES):
                self._say(Text("matches", "green"), name, *gaps)
        matching = sum(not run.error and not run.differences for run in report)
        hint = " `runbridge sync --force` sends what is missing, and mends." * any(run.differences for run in report)
        self._say(Text(f"{matching:,} of {counted(len(report), 'run')} match.{hint}", "bold"))
        unread = "the data that the warnings name, " * bool(report.losses)
        self._say(Text(f"Not covered: {unread}times, run names, and runs that only the tracker has."))
        return self._conclude(report)


def _from_here(path: str) -> str:
    with contextlib.suppress(OSError):  # the current directory may be gone
        return path.removeprefix(f"{Path.cwd().as_posix()}/")
    return path


def _capped(prefix: str, lines: list[str], most: int) -> list[str]:
    rest = [f"and {len(lines) - most} more (see --json)"] if len(lines) > most else []
    return [prefix + line for line in lines[:most] + rest]
