"""What nanoGPT prints, and the `log.txt` of build-nanogpt."""

from __future__ import annotations

import re
from typing import ClassVar

from bridge.formats.console.grammar import NUMBER, NUMBER_ENDS, WHOLE, Found, Grammar, numbers, rule
from bridge.formats.framework import Framework
from bridge.model.job import Gauge

_FIELD = re.compile(rf"(?:^|, )([a-z][\w/ ]{{0,30}}?):? ({NUMBER})(?:ms|%)?{NUMBER_ENDS}")
_NOT_YET_KNOWN = -100.0


class NanoGptLog(Grammar):
    format = "nanogpt"
    gauges: ClassVar = {"time": Gauge("step_seconds", 0.001), "mfu": Gauge("mfu")}

    @rule(", time ", rf"iter ({WHOLE}): (loss {NUMBER}, time {NUMBER}ms.*)")
    def row(self, found: Found) -> None:
        values = numbers(_FIELD.findall(found[2]))
        if values.get("mfu") == _NOT_YET_KNOWN:
            del values["mfu"]
        self.log.row(self, int(found[1]), values)

    @rule(", val loss ", rf"step ({WHOLE}): (train loss {NUMBER}, val loss .*)")
    def evaluation(self, found: Found) -> None:
        """Its training loss is a mean over several batches, and so a curve of its own."""
        self.log.row(self, int(found[1]), numbers(_FIELD.findall(found[2])))

    @rule((" train ", " val ", " hella "), rf"^({WHOLE}) (train|val|hella) (\d{{1,9}}\.\d{{1,20}}|nan)\s*$")
    def one_value(self, found: Found) -> None:
        self.log.row(self, int(found[1]), {found[2]: float(found[3])})

    @rule("tokens per iteration will be", r"tokens per iteration will be: ")
    def start(self, found: Found) -> None:
        self.log.begin(self)


FRAMEWORK = Framework(console=NanoGptLog)
