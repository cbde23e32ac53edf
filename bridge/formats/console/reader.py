"""Hands each line of a log to the rules that know it, and else to the reader of rows by their shape.

A line's outline is the line in lower case, with each digit as 0. A log has few distinct outlines, so the rules' cues
are looked for in those, and not in every line.
"""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from bridge.formats import frameworks
from bridge.formats.console.endings import Endings, has_slurm_message
from bridge.formats.console.general import General, Printed
from bridge.formats.console.grammar import Found, Rule
from bridge.formats.console.meanings import Expectation
from bridge.formats.console.mentions import Machines, Mentions
from bridge.formats.console.patterns import Patterns
from bridge.formats.console.printed_settings import settings_in
from bridge.formats.console.printed_tables import PrintedTables
from bridge.formats.console.shapes import Survey
from bridge.formats.console.transcript import Transcript
from bridge.model.redaction.judging import may_name_a_secret
from bridge.parsing import limits
from bridge.parsing.console_text import UNFINISHED, CleanLines, label_and_text, time_of, without_stamps

_TO_OUTLINE = bytes.maketrans(
    f"{string.ascii_uppercase}123456789".encode(), f"{string.ascii_lowercase}{'0' * 9}".encode()
)
_LINES_BETWEEN_CHECKS = 200
_MOST_OPENING_LINES = 4000

Rules = list[tuple[Rule, Callable[[Found], None]]]


class _RuleSet(NamedTuple):
    of_rows: Rules
    """A line goes to the first of these that fits."""
    of_any_job: Rules
    """A line goes to all of these that fit."""

    def cued_by(self, outline: bytes) -> _RuleSet:
        return _RuleSet(*([one for one in rules if any(cue in outline for cue in one[0].cues)] for rules in self))

    def fits(self, text: str) -> bool:
        return any(rule.pattern.search(text) for rules in self for rule, _ in rules)


_NO_RULES = _RuleSet([], [])


class Reader:
    def __init__(
        self,
        patterns: Sequence[str] = (),
        expectation: Expectation = Expectation.NONE,
        is_in_order: bool = True,
        survey: Survey | None = None,
    ) -> None:
        """With `patterns`, nothing else is taken for a row. `survey` is of the whole log, for a second reading."""
        self.log = log = Transcript(is_in_order)
        self.machines = Machines(log)
        self.open_step: int | None = None
        """That of a last row which may not be final."""
        self.ends_in_a_cut_row = False
        self._lines, self._tables = CleanLines(), PrintedTables()
        self._why_an_earlier_table_is_unread: str | None = None
        self._opening: list[str] = []
        """The lines since the last row. If a job begins with the next, they may have its settings."""
        self._last_row = b""
        """Its outline as it was printed, without the names that a table's header gives it."""
        grammars = [Patterns(log, patterns)] if patterns else [grammar(log) for grammar in frameworks.CONSOLES]
        self._rules = _RuleSet(
            [pair for one in grammars for pair in one.rules()],
            [pair for one in (Endings(log), self.machines, Mentions(log)) for pair in one.rules()],
        )
        self._known_rows = [rule.pattern for rule, _ in self._rules.of_rows]
        self.general = None if patterns else General(log, survey or Survey(expectation, self._known_rows))
        log.grammars = [*grammars, *filter(None, [self.general])]

    def has_seen_a_training(self) -> bool:
        return any(job.has_trained() for job in self.log.jobs)

    def why_a_table_is_unread(self) -> str | None:
        return self._why_an_earlier_table_is_unread or self._tables.why_unread()

    def feed(self, block: bytes) -> None:
        if not self.log.is_full:
            self._read(self._lines.completed_by(block))

    def look_at(self, blocks: Iterable[bytes]) -> None:
        """Reads only until it has seen a training."""
        for block in takewhile(lambda _: not (self.log.is_full or self.has_seen_a_training()), blocks):
            self._read(self._lines.completed_by(block), until=self.has_seen_a_training)

    def read_last_lines(self, may_go_on: bool) -> None:
        """A last line without a break is whole if the file is at rest, and it ends as the row before it does."""
        if self.log.is_full:
            return
        unended = without_stamps(self._lines.unended)
        ends = _outline(unended).split(), self._last_row.split()
        is_whole = not may_go_on and bool(ends[0]) and len(ends[0]) == len(ends[1]) and ends[0][-1] == ends[1][-1]
        before = self.log.training.rows
        self._read(self._lines.rest(may_go_on, is_whole))
        job = self.log.training
        self.ends_in_a_cut_row = job.rows == before and _is_beginning_of(_outline(unended), self._last_row)
        held = self.general.open_step() if self.general else None
        self.open_step = job.last_step if is_whole and job.rows > before else held
        if may_go_on and self.general:
            self.general.drop_the_frame()

    def read_apart(self, text: str, expectation: Expectation, where: str) -> None:
        """For a text whose shapes and counters have nothing to do with those before it, as a notebook's cell."""
        self.log.may_begin()
        self._why_an_earlier_table_is_unread, self._tables = self.why_a_table_is_unread(), PrintedTables()
        if self.general:
            self.general.start_afresh(Survey(expectation, self._known_rows, where))
        if not self.log.is_full:
            self._read([*self._lines.completed_by_text(f"{text}\n"), *self._lines.rest(may_go_on=False)])
        self.close()
        self.log.listeners.clear()

    def close(self) -> None:
        self.log.flush()
        for listener in self.log.listeners.values():
            listener("")

    def _read(self, blocks: Iterable[str], until: Callable[[], bool] = lambda: False) -> None:
        for block in filter(None, blocks):
            self._read_block(block, until)
            if self.log.is_full or until():
                return

    def _read_block(self, whole: str, until: Callable[[], bool]) -> None:
        block = without_stamps(whole)
        log, lines, outlines = self.log, block.split("\n"), _outline(block).split(b"\n")
        stamped, bare = whole.split("\n") if len(block) < len(whole) else None, lines
        counts, as_printed = Counter(outlines), outlines
        if may_name_a_secret(b"\n".join(counts).decode(errors="replace")):
            log.secrets.learn_from_text(block)
        if self.general and (named := self._tables.named(lines, outlines, counts)):
            lines = named
            counts = Counter(outlines := _outline("\n".join(lines)).split(b"\n"))
        in_block = self._rules.cued_by(b"\n".join(counts))
        cued = {outline: rules for outline in counts if any(rules := in_block.cued_by(outline))}
        shaped = self.general.survey.look_at(lines, outlines, counts) if self.general else set()

        def time_at(number: int) -> float:
            return time_of(stamped[number].removesuffix(bare[number])) if stamped else math.nan

        labels: dict[bytes, int] = {}
        """The length of the label, for each outline of a row."""

        def plain_lines(start: int) -> Iterator[Printed]:
            """As far as they may be rows of the latest one's process, and no rule has a word to say about them."""
            for number in range(start, len(lines)):
                line, outline = lines[number], outlines[number]
                if outline not in labels:
                    if outline not in shaped or not _is_whole(line):
                        return
                    labels[outline] = len(label_and_text(line)[0])
                text = line[labels[outline] :].rstrip()
                if line[: labels[outline]] != log.label or (outline in cued and cued[outline].fits(text)):
                    return
                yield text, outline, time_at(number) if stamped else math.nan

        after_a_row = 0
        for number, (line, outline) in enumerate(zip(lines, outlines, strict=True)):
            if number >= after_a_row and (outline in cued or outline in shaped or log.listeners):
                log.outline, log.has_taken_a_row, log.time = outline, False, time_at(number)
                self._read_line(line, cued.get(outline) or _NO_RULES, outline in shaped)
                if log.has_taken_a_row:
                    if log.newly_begun:
                        self._add_settings(self._opening + lines[after_a_row:number])
                    self._opening, self._last_row, after_a_row = [], as_printed[number], number + 1
                    is_general = outline in shaped and log.is_whole and not log.is_taken
                    if self.general and is_general and not (log.listeners or until()):
                        after_a_row += self.general.read_steady_rows(plain_lines(after_a_row))
                if log.is_full or (number % _LINES_BETWEEN_CHECKS == 0 and until()):
                    return
        self._opening += lines[after_a_row : after_a_row + _MOST_OPENING_LINES - len(self._opening)]

    def _add_settings(self, opening: list[str]) -> None:
        job, self.log.newly_begun = self.log.newly_begun, None
        if job and not job.facts.params:
            job.facts.params = settings_in(opening[:_MOST_OPENING_LINES])
            job.info.has_guessed_params = True

    def _read_line(self, line: str, rules: _RuleSet, has_a_shape: bool) -> None:
        log = self.log
        log.label, text = label_and_text(line[-limits.CONSOLE_LINE_CHARS :])
        is_whole = not text.endswith(UNFINISHED)
        text = text.rstrip(UNFINISHED)
        log.line = text = text.rstrip() or text
        if is_whole and (listener := log.listeners.get(log.label)) and not listener(text):
            log.listeners.pop(log.label)
        # SLURM writes straight after what the job had printed, which may be half a number.
        log.is_whole, log.is_taken = is_whole and not has_slurm_message(text), False
        for rule, act in rules.of_rows:
            if (log.is_whole or rule.closed) and (found := rule.pattern.search(text)):
                log.is_taken = True
                act(found)
                if log.is_taken:
                    break
        if has_a_shape and self.general and log.is_whole and not log.is_taken:
            self.general.read(text)
        for rule, act in rules.of_any_job:
            if (is_whole or rule.closed) and (found := rule.pattern.search(text)):
                act(found)


def _is_whole(line: str) -> bool:
    """The same for all lines of one outline. SLURM's messages have stars."""
    return len(line) <= limits.CONSOLE_LINE_CHARS and not line.endswith(UNFINISHED) and "***" not in line


def _outline(text: str) -> bytes:
    return text.encode(errors="replace").translate(_TO_OUTLINE)


def _is_beginning_of(outline: bytes, whole: bytes) -> bool:
    """Whether it has got as far as a number of that row."""
    return (
        b"0" in outline
        and b"%|" not in outline
        and whole.translate(None, b"0 ").startswith(outline.translate(None, b"0 "))
    )
