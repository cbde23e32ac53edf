"""What NeMo 1 and 2 print. `fiddle.py` reads NeMo 2's settings, and Megatron's reader its checkpoints."""

from __future__ import annotations

import re

from bridge.formats.console.grammar import NUMBER, WHOLE, Found, Grammar, between_bars, rule
from bridge.formats.framework import Framework
from bridge.model.job import Gauge

_GAUGES = {"train_step_timing in s": Gauge("step_seconds")}
_DLLOGGER = r"DLL [\d-]{10} [\d:.]{8,15} - "
_IS_NUMBER = re.compile(NUMBER).fullmatch


def _fields(text: str) -> list[tuple[str, str]]:
    """DLLogger writes `name : value`, with two spaces before the next."""
    fields = (field.partition(" : ") for field in text.split("  "))
    return [(name.strip(), value.strip()) for name, separator, value in fields if separator]


class NemoLog(Grammar):
    format = "nemo"
    gauges = _GAUGES

    @rule("Training epoch ", rf"Training epoch ({WHOLE}), iteration {WHOLE}/({WHOLE}) \|(.*)")
    def row(self, found: Found) -> None:
        """Its `iteration` starts again with each epoch."""
        values = between_bars(found[3])
        step = values.pop("global_step", None)
        if step is not None and step.is_integer() and step >= 0 and (job := self.log.row(self, int(step), values)):
            job.planned_step = int(found[2])

    @rule("DLL ", rf"{_DLLOGGER}({WHOLE}) (.*)")
    def exact_row(self, found: Found) -> None:
        values = {name: float(text) for name, text in _fields(found[2]) if _IS_NUMBER(text) and name != "global_step"}
        self.log.row(self, int(found[1]), values, trains=any("train" in name for name in values))

    @rule("DLL ", rf"{_DLLOGGER}PARAMETER (.*)")
    def settings(self, found: Found) -> None:
        job = self.log.begin(self)
        for name, text in _fields(found[1]):
            job.add_param(name.replace("/", "."), text)
        if job.facts.params.get("cfg.tensor_model_parallel_size"):
            job.sharding.strategy, job.sharding.devices = "megatron", job.facts.hardware.world_size

    @rule("reduced_train_loss=", r"reduced_train_loss=")
    def bar(self, found: Found) -> None:
        """Ignored: it has only three digits, and shows each step once with the previous step's values."""

    @rule("Experiments will be logged at", r"\[NeMo I .{0,100}Experiments will be logged at")
    def start(self, found: Found) -> None:
        self.log.begin(self)

    @rule("`Trainer.fit` stopped: ", r"`Trainer\.fit` stopped: `max_(steps|epochs)=\d{1,15}` reached", closed=True)
    def done(self, found: Found) -> None:
        """Lightning prints this, so it ends any training that is built on Lightning."""
        self.log.training.is_done = True


FRAMEWORK = Framework(console=NemoLog, gauges=_GAUGES)
