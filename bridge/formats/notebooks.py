"""Jupyter notebooks. What each cell has printed or shown is read as a console log. Nothing is executed."""

from __future__ import annotations

from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.console.adapter import expectation_of, jobs_of, unread_history
from bridge.formats.console.reader import Reader
from bridge.model import Facts
from bridge.parsing import jsons, limits
from bridge.parsing.files import File

_CALLS_OF_A_TRAINING = (".fit(", ".backward(", "optimizer", "train")


class Notebook(Adapter):
    patterns = ("*.ipynb",)

    def recognise(self, file: File) -> Claim | Refusal | None:
        try:
            cells = _cells(file)
        except FormatError as error:
            return Refusal(str(error), lost=bool(file.size) and not file.fresh)
        reader = Reader(file.line_patterns)
        for cell in cells:
            _read_cell(cell, reader, file)
            if reader.has_seen_a_training():
                return Claim(file.path, Role.CONSOLE)
        return unread_history(reader)

    def read(self, file: File) -> Facts:
        reader = Reader(file.line_patterns)
        for cell in _cells(file):
            _read_cell(cell, reader, file)
        # An error in a cell that trained nothing is not the end of a training.
        *earlier, facts = [job for job in jobs_of(reader, file) if job.series] or [Facts(format="", makes_run=False)]
        facts.earlier, facts.secrets = earlier, frozenset(reader.log.secrets)
        return facts


class _Cell(NamedTuple):
    number: int
    source: str
    texts: list[str]
    """What it printed, and then each table that it showed."""
    error: str
    has_ended: bool


def _cells(file: File) -> list[_Cell]:
    """Those with an output. Before version 4 of the format, the cells lay in worksheets."""
    document = jsons.load_object(file, limits.NOTEBOOK_BYTES)
    sheets = [document, *_objects(document.get("worksheets"))]
    cells = []
    for number, cell in enumerate((cell for sheet in sheets for cell in _objects(sheet.get("cells"))), 1):
        outputs = _objects(cell.get("outputs"))
        printed = "".join(map(_printed, outputs))
        tables = [table for output in outputs for table in _tables(_shown(output, "text/html"))]
        errors = (f"{one['ename']}: {one.get('evalue', '')}" for one in outputs if "ename" in one)
        has_ended = (cell.get("execution_count") or cell.get("prompt_number")) is not None or not file.fresh
        source, error = _text(cell.get("source") or cell.get("input")), next(errors, "").partition("\n")[0]
        cells += [_Cell(number, source, [printed, *tables], error, has_ended)] if printed or tables else []
    return cells


def _read_cell(cell: _Cell, reader: Reader, file: File) -> None:
    log = reader.log
    log.secrets.learn_from_text(cell.source)
    expectation = expectation_of(file, any(call in cell.source for call in _CALLS_OF_A_TRAINING))
    rows_before = sum(job.rows for job in log.jobs)
    for text in filter(None, cell.texts):
        reader.read_apart(text, expectation, f" of cell {cell.number}")
    if sum(job.rows for job in log.jobs) > rows_before:
        job = next(job for job in reversed(log.jobs) if job.rows)
        if cell.error:
            job.is_done = False
            job.raised(cell.error)
        job.is_done |= cell.has_ended and not job.facts.exit


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _text(value: Any) -> str:
    """A text is stored whole, or as a list of its lines."""
    return "".join(one for one in value if isinstance(one, str)) if isinstance(value, list) else str(value or "")


def _shown(output: dict[str, Any], kind: str) -> str:
    data = output.get("data")
    return _text(data.get(kind)) if isinstance(data, dict) else ""


def _printed(output: dict[str, Any]) -> str:
    """A cell's result is a view of some data, such as a history that was printed before, and so is left out."""
    if output.get("output_type") == "stream":
        text = _text(output.get("text"))
        return text if output.get("name", "stdout") == "stdout" or text.endswith("\n") else f"{text}\n"
    is_printed_by_rich = output.get("output_type") == "display_data" and _shown(output, "text/html").startswith("<pre")
    return _shown(output, "text/plain") if is_printed_by_rich else ""


def _tables(html: str) -> Iterator[str]:
    """As text, with bars between the cells. A table with an index is pandas' view of some data, and is left out."""
    if "<table" in html:
        parser = _TableParser()
        parser.feed(html)
        for header, *rows in filter(None, parser.tables):
            if not any(tag == "th" for row in rows for tag, _ in row):
                yield "\n".join(" | ".join(" ".join(text.split()) for _, text in row) for row in (header, *rows))


class _TableParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.tables: list[list[list[tuple[str, str]]]] = []
        """Each cell is its tag and its text."""
        self._row: list[tuple[str, str]] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "table":
            self.tables.append([])
        elif tag == "tr" and self.tables:
            self._row = []
            self.tables[-1].append(self._row)
        elif tag in ("td", "th"):
            self._row.append((tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in ("tr", "table"):
            self._row = []

    def handle_data(self, data: str) -> None:
        if self._row:
            self._row[-1] = self._row[-1][0], self._row[-1][1] + data
