"""What the commands print. Results go to stdout; errors, warnings and progress go to stderr."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, TextIO, cast

from rich.console import Console
from rich.style import Style
from rich.text import Text

from bridge.commands import documents
from bridge.commands.comparison import Comparison
from bridge.commands.options import Options
from bridge.commands.results import Progress, Report, SyncResult, VerifyResult
from bridge.commands.run_view import file_table, plain, run_view
from bridge.model import Run
from bridge.model.redaction import redacted_text
from bridge.support.words import counted

_ACTION_STYLES = {"created": "green", "updated": "cyan", "unchanged": "dim", "skipped": "yellow", "failed": "red"}
_MOST_UNCHANGED = 20
_MOST_WARNINGS = 5
_MOST_LINKS = 3
"""Of more runs, each name is a link, in a terminal that has those."""
_WIDEST_COLUMN = 44
_WIDTH_OF_A_PIPE = 200


class _Bar(Progress):
    def __init__(self, display: Any) -> None:
        self._display, self._points = display, 0
        self._task = display.add_task("looking for runs", total=None)

    def begin(self, folders: int) -> None:
        self._display.update(self._task, total=folders, description="folders")

    def folder_done(self) -> None:
        self._display.advance(self._task)

    def points_sent(self, points: int) -> None:
        self._points += points
        self._display.update(self._task, description=f"{counted(self._points, 'point')} sent; folders")


class _Stream:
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


class Terminal:
    def __init__(self, options: Options) -> None:
        self._options, self._quiet = options, options.quiet
        self._stdout, self._stderr = _Stream(sys.stdout), _Stream(sys.stderr)
        silent, width = options.quiet or options.as_json, None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
        self._out = Console(file=cast(IO[str], self._stdout), highlight=False, quiet=silent, width=width)
        self._err = Console(file=cast(IO[str], self._stderr), highlight=False)
        self._said: set[str] | None = None
        """With `--watch`: the warnings and errors of the last pass."""
        self._said_for_good: set[str] = set()

    @contextlib.contextmanager
    def debug_log(self) -> Iterator[None]:
        logger, handler = logging.getLogger("runbridge"), logging.StreamHandler(cast(TextIO, self._stderr))
        handler.setFormatter(_Redacting("%(asctime)s %(message)s"))
        level = logger.level
        if self._options.verbose:
            logger.addHandler(handler)
            logger.setLevel(logging.DEBUG)
            logging.disable(logging.NOTSET)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)

    @contextlib.contextmanager
    def progress(self) -> Iterator[Progress]:
        if self._quiet or self._options.verbose or not sys.stderr.isatty():
            yield Progress()
            return
        from rich import progress as bars  # slow to load, and cron has no use for it

        columns = (
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
        )
        with bars.Progress(*columns, console=self._err, transient=True, redirect_stdout=False) as display:
            yield _Bar(display)

    def error(self, message: str) -> None:
        self._err.print(Text("error: ", "red") + plain(message), soft_wrap=True)

    def _say(self, *parts: Text) -> None:
        self._out.print(Text("  ").join(parts), soft_wrap=True)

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

    def _conclude(self, report: Report[Any], warnings: list[str] | None = None, document: bool = True) -> int:
        """Returns the exit status."""
        options = self._options
        for warning in self._warnings(report) if warnings is None else warnings:
            self._err.print(Text("warning: ", "yellow") + plain(warning), soft_wrap=True)
        # A tracker's failure is said once, however many runs it kept back.
        for error, number in Counter(run.error for run in report.runs if run.error).items():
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
                self._out.print(file_table((heading, "why"), ((one.path, one.reason) for one in files)))
                self._out.print()

    def refused(self, message: str, report: Report[Any]) -> None:
        """For wrong usage, and for finding no run."""
        self._explain_the_rest(report)
        self.error(message)
        self._conclude(report, warnings=[])

    def inspected(self, report: Report[Run]) -> int:
        for run in report.runs:
            for part in run_view(run, unicode=self._out.encoding.startswith("utf"), width=self._out.width):
                self._out.print(part)
        self._explain_the_rest(report)
        self._say(Text(counted(len(report), "run")))
        return self._conclude(report)

    def compared(self, report: Report[Run], comparison: Comparison) -> int:
        for part in comparison.view(self._out.width) if report.runs else ():
            self._out.print(part)
        self._explain_the_rest(report)
        self._say(Text(counted(len(report), "run")))
        return self._conclude(report)

    def _list_results(self, report: Report[SyncResult]) -> None:
        several = len({run.to for run in report}) > 1
        actions = Counter[str](run.action for run in report)
        shown = [run for run in report if run.action != "unchanged" or actions["unchanged"] <= _MOST_UNCHANGED]
        rows = [
            [
                Text(run.action, _ACTION_STYLES[run.action]),
                plain(run.name, Style(link=plain(run.url).plain) if run.url else ""),
                *[plain(run.to, "dim")] * several,
                Text(run.status or "unreadable", "dim"),
                Text(counted(run.points_sent, "point") * bool(run.points_sent), "dim"),
            ]
            for run in shown
        ]
        for run, cells in zip(shown, _aligned(rows), strict=True):
            self._say(*cells)
            if (
                run.url
                and run.action in ("created", "updated")
                and actions["created"] + actions["updated"] <= _MOST_LINKS
            ):
                self._say(Text(" " * len(cells[0])), plain(run.url, "dim"))
        done = ", ".join(f"{actions[action]:,} {action}" for action in _ACTION_STYLES if actions[action]) or "No runs"
        points = counted(sum(run.points_sent for run in report), "point")
        summary = f"Dry run: {done}; {points} to send." if self._options.dry_run else f"{done}; {points} sent."
        self._say(Text(summary, "bold"))

    def synced(self, report: Report[SyncResult]) -> int:
        self._list_results(report)
        return self._conclude(report)

    def watched(self, report: Report[SyncResult]) -> None:
        """Prints only what is news since the last pass."""
        first, before, warnings = self._said is None, self._said or set(), self._warnings(report)

        def remarks(run: SyncResult) -> set[str]:
            return {f"{run.path} {text}" for text in (run.error, *run.warnings) if text}

        self._said = {*warnings, *(remark for run in report for remark in remarks(run))}
        runs = [run for run in report if first or run.action in ("created", "updated") or remarks(run) - before]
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
            elif not run.error and (gaps or len(report) <= _MOST_UNCHANGED):
                self._say(Text("matches", "green"), name, *gaps)
        matching = sum(not run.error and not run.differences for run in report)
        hint = " `runbridge sync --force` sends what is missing." * any(run.differences for run in report)
        self._say(Text(f"{matching:,} of {counted(len(report), 'run')} match.{hint}", "bold"))
        unread = "the data that the warnings name, " * bool(report.losses)
        self._say(Text(f"Not covered: {unread}times, run names, and runs that only the tracker has."))
        return self._conclude(report)


def _aligned(rows: list[list[Text]]) -> list[list[Text]]:
    """The last column is a number. A cell that is very long pushes on its own row only, and is never cut."""
    widths = [min(max(cell.cell_len for cell in column), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for *cells, amount in rows:
        for cell, width in zip(cells if amount else cells[:-1], widths, strict=False):
            cell.pad_right(max(width - cell.cell_len, 0))
        amount.pad_left((widths[-1] - amount.cell_len) * bool(amount))
    return [[cell for cell in row if cell] for row in rows]


def _capped(prefix: str, lines: list[str], most: int) -> list[str]:
    rest = [f"and {len(lines) - most} more (see --json)"] if len(lines) > most else []
    return [prefix + line for line in lines[:most] + rest]
