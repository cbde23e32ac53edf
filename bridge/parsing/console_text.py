"""Cleans what a job printed: colours, redrawn lines, and the labels that launchers put before each line.

It knows the labels of `srun -l`, `torchrun --tee`, pdsh, NeMo-Run and SkyPilot. A line that `srun -l` broke is mended
if the ranks have labels too. Each redraw of a line counts as a line.
"""

from __future__ import annotations

import codecs
import contextlib
import math
import re
from datetime import datetime
from functools import lru_cache

from bridge.parsing import limits
from bridge.parsing.text import decoder_for

UNFINISHED = "\0"
"""Ends a line that was cut, or is about to be drawn again. Its last number may lack digits."""

_STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3,9}Z "
"""The time that `runbridge run`, `docker logs -t` and `kubectl logs --timestamps` put before each line."""
_STAMPED = re.compile(rf"\n{_STAMP}")
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]{0,40}[A-Za-z]")
_ERASED = re.compile("[\b\0][\b\0]*")  # a network file system leaves zeros where a job died
_TASK = r" {0,4}\d{1,5}: "
_RANK = r"\[[A-Za-z_]{1,20}\d{1,6}\]:"
_HOST = r"(?!(?i:step|iter|epoch|batch|fold|top|acc))[A-Za-z][\w.-]{0,60}\d: "
_PROCESS = rf"\([^()]{{1,80}}\bpid=\d+[^()]{{0,60}}\) |[\w-]{{1,40}}/\d{{1,5}} (?={_RANK})"
_LABEL = re.compile(rf"(?:{_TASK})?(?:{_HOST})?(?:{_PROCESS})?(?:{_RANK})*")
_TASK_LABEL = re.compile(rf"(?:{_STAMP})?({_TASK})({_RANK})?")
_TASK_AND_RANK = re.compile(rf"\n(?:{_STAMP})?{_TASK}{_RANK}")
_CUT_RANK = re.compile(r"\[[A-Za-z_]{0,20}\d{0,6}\]?")
_STARTS_ITS_OWN_LINE = re.compile(r"slurm|srun|\[\d{4}-|Traceback|[WE]\d{4} ")
_LOGGER = re.compile(
    r"^.{0,40}?\d\d:\d\d:\d\d[.,\d]*\]?(?:.{0,50}?(?:INFO\W{0,4} |\] |\.py:\d+ )|[ |:-]{1,3})|^INFO\W\w*: ?"
)
_LINES_KEPT_BACK, _CHARS_SEARCHED = 200, 100_000


def without_stamps(lines: str) -> str:
    return _STAMPED.sub("\n", f"\n{lines}")[1:] if "Z " in lines else lines


@lru_cache(maxsize=4)
def time_of(stamp: str) -> float:
    """NaN for the empty stamp of a line that has none."""
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(f"{stamp[:23]}+00:00").timestamp()
    return math.nan


def label_and_text(line: str) -> tuple[str, str]:
    """Splits off the label that a launcher put before the line, which tells one process from another."""
    label = _LABEL.match(line)
    end = label.end() if label else 0
    return line[:end], line[end:]


def without_logger(text: str) -> str:
    """Drops the time and the level that a logger puts before a message."""
    return _LOGGER.sub("", text) if ":" in text else text


class CleanLines:
    """Gives whole lines, many at a time, with a line break between them. Of a very long line, only the end is kept."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self.unended, self._joiner = "", _LineJoiner()

    def completed_by(self, block: bytes) -> list[str]:
        self._decoder = self._decoder or decoder_for(block)
        return self.completed_by_text(self._decoder.decode(block))

    def completed_by_text(self, text: str) -> list[str]:
        lines, ended, unended = _cleaned(self.unended + text).rpartition("\n")
        self.unended = unended[-limits.CONSOLE_LINE_CHARS :]
        return [self._joiner.joined(lines)] if ended else []

    def rest(self, may_go_on: bool, is_whole: bool = False) -> list[str]:
        """`is_whole`: the last line lacks nothing but its break."""
        last = [self._joiner.joined(self.unended + ("" if is_whole else UNFINISHED))] if self.unended else []
        lines, self.unended, self._joiner = [*last, self._joiner.rest(may_go_on)], "", _LineJoiner()
        return lines


def _cleaned(text: str) -> str:
    text = text.replace("\xa0", " ")  # a log that was copied from a web page has those
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    if "\b" in text or "\0" in text:
        text = _ERASED.sub(f"{UNFINISHED}\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class _LineJoiner:
    """Joins the lines that `srun --label` broke in two. The second part has the task's label, but not the rank's."""

    def __init__(self) -> None:
        self._kept: list[str] = []
        """The latest lines, which are held back for their second parts."""
        self._last_of_tasks: list[int] = []
        """The places in `_kept` of each task's last line, which may yet be continued."""

    def joined(self, block: str) -> str:
        if not self._kept and not _TASK_AND_RANK.search(f"\n{block[:_CHARS_SEARCHED]}\n{block[-_CHARS_SEARCHED:]}"):
            return block
        lines: list[str] = []
        latest: dict[str, int] = {}
        for line in self._kept + block.split("\n"):
            if label := _TASK_LABEL.match(line):
                task, rest = label[1], line[label.end(1) :]
                if label[2] or _CUT_RANK.fullmatch(rest):
                    latest[task] = len(lines)
                elif task in latest and _is_continued_by(lines[latest[task]], rest):
                    lines[latest[task]] += rest
                    continue
                else:
                    latest.pop(task, None)
            lines.append(line)
        released = max(len(lines) - _LINES_KEPT_BACK, 0)
        self._kept = lines[released:]
        self._last_of_tasks = [at - released for at in latest.values() if at >= released]
        return "\n".join(lines[:released])

    def rest(self, may_go_on: bool) -> str:
        """The lines that were held back. Those that may lack their second part are marked UNFINISHED."""
        lines = self._kept
        if may_go_on or (lines and lines[-1].endswith(UNFINISHED)):
            for at in self._last_of_tasks:
                lines[at] += UNFINISHED
        return "\n".join(lines)


def _is_continued_by(line: str, rest: str) -> bool:
    return (
        len(line) < limits.CONSOLE_LINE_CHARS and not line.endswith(UNFINISHED) and not _STARTS_ITS_OWN_LINE.match(rest)
    )
