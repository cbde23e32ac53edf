"""Reads JSON Lines, or a JSON list of objects."""

from __future__ import annotations

from bridge.errors import CutShortError, FormatError
from bridge.parsing import jsons
from bridge.parsing.frames import Frame, GrowingFrame
from bridge.parsing.rows import Rows
from bridge.parsing.text import with_unix_breaks


def is_a_list(text: str) -> bool:
    return jsons.unwrapped(text).lstrip().startswith("[")


def rows(text: str) -> Rows:
    if is_a_list(text):
        return Rows(Frame.of([row for row in jsons.parse(jsons.unwrapped(text)) if isinstance(row, dict)]))
    return JsonLinesReader().finish(with_unix_breaks(text))


class JsonLinesReader:
    """Takes a text a few lines at a time. The first part must show where the objects start."""

    def __init__(self) -> None:
        self._rows, self._has_rows = GrowingFrame(), False
        self._damaged: list[int] = []
        self._lines_read = self._title_lines = 0
        self._closing: str | None = None
        """What may follow the last object. None until the title has been passed."""
        self._last = ""
        """The last line that is not blank, and all after it. It waits, as a cut last line is no damage."""

    def add(self, text: str) -> None:
        text = self._last + self._without_title(text)
        end = text.rstrip(self._closing).rfind("\n") + 1
        self._read(text[:end].split("\n")[:-1])
        self._last = text[end:]

    def finish(self, text: str) -> Rows:
        self.add(text)
        *lines, last = self._last.rstrip(self._closing).split("\n")
        self._read(lines)
        found = Rows()
        try:
            self._read([last], is_the_last=True)
        except CutShortError:
            if self._lines_read == self._title_lines + 1:
                raise
            found.ends_short = True
        if not self._has_rows:
            raise FormatError("expected one JSON object on each line")
        if damaged := self._damaged:
            found.warnings.append(f"left out {len(damaged)} damaged line(s), the first at line {damaged[0]}")
        found.frame = self._rows.whole()
        return found

    def _without_title(self, text: str) -> str:
        if self._closing is not None:
            return text
        start = jsons.start_of(text)
        self._closing = "" if start is None else jsons.CLOSING
        title = text[: start or 0].split("\n")[:-1]
        self._lines_read = self._title_lines = len(title)
        self._damaged = [number for number, line in enumerate(title, 1) if line.rstrip().endswith("}")]
        return text[start:]

    def _read(self, lines: list[str], is_the_last: bool = False) -> None:
        rows, around, first = [], f"{jsons.PADDING},", self._lines_read + 1
        self._lines_read += len(lines)
        for number, line in enumerate(lines, first):
            if not (line := line.strip(around)):
                continue
            try:
                row = jsons.parse(line)
            except FormatError as error:
                if is_the_last and isinstance(error, CutShortError):
                    raise
                row = None
            if isinstance(row, dict):
                rows.append(row)
            else:
                self._damaged.append(number)
        self._rows.add(Frame.of(rows))
        self._has_rows |= bool(rows)
