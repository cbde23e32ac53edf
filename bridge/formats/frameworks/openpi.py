"""What openpi prints. Without W&B, that is its only curve."""

from __future__ import annotations

import re

from bridge.formats.console.grammar import NUMBER, NUMBER_ENDS, WHOLE, Found, Grammar, numbers, rule
from bridge.formats.framework import Framework

_FIELD = re.compile(rf"(\w{{1,60}})=({NUMBER}){NUMBER_ENDS}")


class OpenpiLog(Grammar):
    format = "openpi"

    @rule("param_norm=", rf"Step ({WHOLE}): ((?=.{{0,2000}}param_norm=).*)")
    def row(self, found: Found) -> None:
        self.log.row(self, int(found[1]), numbers(_FIELD.findall(found[2])))

    @rule("[I] Running on: ", r"\[I\] Running on: ")
    def start(self, found: Found) -> None:
        self.log.begin(self)

    @rule("[I] Progress on: -/", rf"\[I\] Progress on: -/({WHOLE}) ")
    def first_bar(self, found: Found) -> None:
        """Only the first bar has the exact total; later ones round it."""
        self.log.job.planned_step = int(found[1]) - 1

    @rule("[I] local_batch_size: ", rf"\[I\] local_batch_size: ({WHOLE}) ")
    def batch_size(self, found: Found) -> None:
        self.log.job.add_param("local_batch_size", found[1])


FRAMEWORK = Framework(console=OpenpiLog)
