"""Hands each line of a log to the rules that know it.

A line's outline is the line in lower case, with each digit as 0. A log has few distinct outlines, so the rules' cues
are looked for in those, and not in every line.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from bridge.formats import frameworks
from bridge.formats.console.endings import Endings, has_slurm_message
from bridge.formats.console.general import General, Patterns
from bridge.formats.console.grammar import Found, Rule
from bridge.formats.console.mentions import Machines, Mentions
from bridge.formats.console.transcript import Transcript
from bridge.model.redaction.judging import may_name_a_secret
from bridge.parsing import limits
from bridge.parsing.console_text import UNFINISHED, CleanLines, label_and_text

_TO_OUTLINE = bytes.maketrans(
    f"{string.ascii_uppercase}123456789".encode(), f"{string.ascii_lowercase}{'0' * 9}".encode()
)
_LINES_BETWEEN_CHECKS = 200

Rules = list[tuple[Rule, Callable[[Found], None]]]


class _RuleSet(NamedTuple):
    of_rows: Rules
    """A line goes to the first of these that fits."""
    of_any_job: Rules
    """A line goes to all of these that fit."""

    def cued_by(self, outline: bytes) -> _RuleSet:
        return _RuleSet(*([one for one in rules if any(cue in outline for cue in one[0].cues)] for rules in self))


_NO_RULES = _RuleSet([], [])


class Reader:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        """With `patterns`, nothing else is taken for a row."""
        self.log = log = Transcript()
        self._lines = CleanLines()
        self._cut_line: tuple[str, _RuleSet] | None = None
        self.machines = Machines(log)
        grammars = [Patterns(log, patterns)] if patterns else [grammar(log) for grammar in frameworks.CONSOLES]
        log.grammars = [*grammars]
        guessing = [] if patterns else [General(log)]
        self._rules = _RuleSet(
            [pair for one in (*grammars, *guessing) for pair in one.rules()],
            [pair for one in (Endings(log), self.machines, Mentions(log)) for pair in one.rules()],
        )

    def has_seen_a_training(self) -> bool:
        return any(job.has_trained() for job in self.log.jobs)

    def feed(self, block: bytes) -> None:
        if not self.log.is_full:
            self._read(self._lines.completed_by(block))

    def look_at(self, blocks: Iterable[bytes]) -> None:
        """Reads only until it has seen a training."""
        for block in takewhile(lambda _: not (self.log.is_full or self.has_seen_a_training()), blocks):
            self._read(self._lines.completed_by(block), until=self.has_seen_a_training)

    def read_last_lines(self, may_go_on: bool) -> None:
        if not self.log.is_full:
            self._read(self._lines.rest(may_go_on))

    def _read(self, blocks: Iterable[str], until: Callable[[], bool] = lambda: False) -> None:
        log = self.log
        for block in blocks:
            outlines = block.encode(errors="replace").translate(_TO_OUTLINE).split(b"\n")
            distinct = set(outlines)
            in_block = self._rules.cued_by(every_outline := b"\n".join(distinct))
            if may_name_a_secret(every_outline.decode(errors="replace")):
                log.secrets.learn_from_text(block)
            cued = {outline: rules for outline in distinct if any(rules := in_block.cued_by(outline))}
            for number, (line, outline) in enumerate(zip(block.split("\n"), outlines, strict=True)):
                if outline in cued or log.listeners:
                    log.outline = outline
                    self._read_line(line, cued.get(outline) or _NO_RULES)
                    if log.is_full or (number % _LINES_BETWEEN_CHECKS == 0 and until()):
                        return
            if until():
                return

    def ends_in_a_cut_row(self) -> bool:
        text, rules = self._cut_line or ("", _NO_RULES)
        fitting = next((rule for rule, _ in rules.of_rows if rule.pattern.search(text)), None)
        return bool(fitting and not fitting.closed and self.log.training.rows and "%|" not in text)

    def close(self) -> None:
        self.log.flush()
        for listener in self.log.listeners.values():
            listener("")

    def _read_line(self, line: str, rules: _RuleSet) -> None:
        log = self.log
        log.label, text = label_and_text(line[-limits.CONSOLE_LINE_CHARS :])
        is_whole = not text.endswith(UNFINISHED)
        text = text.rstrip(UNFINISHED)
        log.line = text = text.rstrip() or text
        if is_whole and (listener := log.listeners.get(log.label)) and not listener(text):
            log.listeners.pop(log.label)
        # SLURM writes straight after what the job had printed, which may be half a number.
        log.is_whole = is_whole and not has_slurm_message(text)
        self._cut_line = None if is_whole else (text, rules)
        for rule, act in rules.of_rows:
            if (log.is_whole or rule.closed) and (found := rule.pattern.search(text)):
                log.is_taken = True
                act(found)
                if log.is_taken:
                    break
        for rule, act in rules.of_any_job:
            if (is_whole or rule.closed) and (found := rule.pattern.search(text)):
                act(found)
