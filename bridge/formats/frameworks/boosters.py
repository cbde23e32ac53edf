"""LightGBM and XGBoost. Their rows are read by their shape, but after an early stop they print the best row again."""

from __future__ import annotations

from bridge.formats.console.grammar import Found, Grammar, rule
from bridge.formats.framework import Framework


class BoosterLog(Grammar):
    _repeats_a_row = False

    @rule("best iteration", r"(?i)best iteration(?: is)?:$")
    def best_iteration(self, found: Found) -> None:
        self._repeats_a_row = True

    @rule("0]\t", r"^\[\d{1,9}\]\t")
    def row(self, found: Found) -> None:
        if self._repeats_a_row:
            self.log.training.is_done = self.log.training.has_proof = True
        else:
            self.log.leave_to_the_general_rule()
        self._repeats_a_row = False


FRAMEWORK = Framework(console=BoosterLog)
