"""What fairseq prints, as JSON or as plain text. The logger's name tells a batch from an epoch's means."""

from __future__ import annotations

import contextlib
import re

from bridge.errors import FormatError
from bridge.formats.console.grammar import (
    NUMBER,
    NUMBER_ENDS,
    WITH_COMMAS,
    Found,
    Grammar,
    numbers,
    rule,
    without_commas,
)
from bridge.formats.console.mentions import add_gpus
from bridge.formats.framework import Framework
from bridge.parsing.assignments import settings_in
from bridge.parsing.cells import whole
from bridge.parsing.flatten import flatten
from bridge.parsing.limits import MIB

_BATCHES, _STEP = "train_inner", "num_updates"
_LOGGER = r"(?:\]\[(\w{1,40})\]\[INFO\] -|\| INFO \| (\w{1,40}) \|) "
_IN_JSON = re.compile(rf'"(\w{{1,60}})": "?({NUMBER})"?(?=[,}}])')
_PLAIN = re.compile(rf"(?:\| |, | (?=\w+=))(\w{{1,60}})[= ]({NUMBER}){NUMBER_ENDS}")


class FairseqLog(Grammar):
    format = "fairseq"

    @rule(f'{_STEP}": ', rf"{_LOGGER}(\{{.*\}})\s*$", closed=True)
    def json_row(self, found: Found) -> None:
        """Unlike in plain rows, a summary's keys already begin with the logger's name."""
        logger = found[1] or found[2]
        self._add(logger, {key.removeprefix(f"{logger}_"): value for key, value in _IN_JSON.findall(found[3])})

    @rule(_STEP, rf"{_LOGGER}epoch (\d{{3,9}})(:? .*)")
    def plain_row(self, found: Found) -> None:
        self._add(found[1] or found[2], {"epoch": found[3]} | dict(_PLAIN.findall(found[4])))

    def _add(self, logger: str, texts: dict[str, str]) -> None:
        values = numbers(list(texts.items()))
        step = whole(values.pop(_STEP, None))
        values.pop("update", None)  # the epoch, with decimals
        if step is not None and logger == _BATCHES:
            self.log.row(self, step, values)
        elif step is not None:
            values.pop("epoch", None)
            self.log.row(self, step, {f"{logger}_{key}": value for key, value in values.items()}, trains=False)

    @rule("{'_name': ", r"fairseq_cli\.train.{1,12}(\{'_name': .*\})\s*$")
    def config(self, found: Found) -> None:
        job = self.log.begin(self)
        job.expect_closing_line()
        with contextlib.suppress(FormatError):
            job.facts.params = flatten(settings_in(found[1]))

    @rule("capabilities = ", r"rank +0: capabilities = .{1,12}; total memory = ([\d.]{1,10}) GB ; name = (.{1,60})")
    def gpu(self, found: Found) -> None:
        with contextlib.suppress(ValueError):
            add_gpus(self.log.job, found[2].strip(), memory_bytes=round(float(found[1]) * 1024 * MIB))

    @rule(" devices (GPUs/TPUs)", r"training on (\d{1,6}) devices \(GPUs/TPUs\)")
    def devices(self, found: Found) -> None:
        self.log.job.facts.hardware.world_size = int(found[1]) or None

    @rule("model params: ", rf"num\. (?:shared )?model params: ({WITH_COMMAS}) \(num\. trained: ({WITH_COMMAS})\)")
    def parameters(self, found: Found) -> None:
        total, trainable = (int(without_commas(text)) for text in found.groups())
        self.log.job.facts.tags |= {"parameters.total": total, "parameters.trainable": trainable}

    @rule("done training in ", r"done training in [\d.]{1,20} seconds", closed=True)
    def done(self, found: Found) -> None:
        self.log.training.is_done = True


FRAMEWORK = Framework(console=FairseqLog)
