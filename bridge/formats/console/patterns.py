"""Rows as the user's regular expressions describe them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from bridge.formats.console.grammar import Found, Grammar, Rule
from bridge.formats.console.rows import StepCounter
from bridge.formats.console.transcript import Transcript
from bridge.parsing import hints
from bridge.parsing.cells import number, whole
from bridge.parsing.decimals import cell_parser

_parse = cell_parser(".")


class Patterns(Grammar):
    """The first pattern reads the training's rows. A later one's row without a step gets that of the last row."""

    format = "console-pattern"

    def __init__(self, log: Transcript, patterns: Sequence[str]) -> None:
        super().__init__(log)
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counter = StepCounter()
        self._axis = "step" if "step" in self._patterns[0].groupindex else "epoch"

    def rules(self) -> list[tuple[Rule, Callable[[Found], None]]]:
        return [
            (Rule((b"0",), one, closed=False), partial(self._row, at == 0)) for at, one in enumerate(self._patterns)
        ]

    def _row(self, trains: bool, found: Found) -> None:
        job = self.log.training
        cells = {name: _parse(text.strip(" ,;")) for name, text in found.groupdict().items() if text}
        has_step = self._axis in cells
        step = whole(cells.pop(self._axis)) if has_step else None if trains else job.last_step
        values = {name: value for name, cell in cells.items() if (value := number(cell)) is not None}
        if step is None:
            job.left_out["they fit the pattern, but have no whole step"] += 1
            return
        for name in cells.keys() - values.keys():
            job.left_out[f"what the pattern takes for {name} is no number"] += 1
        counted = step + self._counter.offset * has_step
        if trains and values and self._axis == "step":
            measure = values[max(values, key=hints.is_measure)]
            counted = self._counter.counted_on(step, None, whole(values.get("epoch")), measure, job.rows > 0)
        if taken := self.log.row(self, counted, values, self._axis, trains):
            taken.facts.steps_counted |= counted != step
            taken.has_proof = True
