"""What Megatron prints: its arguments on the first rank, and its losses on the last."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import ClassVar

from bridge.formats.console.draft import Draft, Severity
from bridge.formats.console.grammar import WHOLE, Found, Grammar, between_bars, rule
from bridge.formats.frameworks.megatron.arguments import FORMAT, add_layout
from bridge.model import Exit
from bridge.model.job import Gauge
from bridge.parsing.limits import MIB

_ARGUMENT = re.compile(r" {0,3}(\w{1,100}) (?:\.{1,48} ?| (?<=\w{48}  ))(.*)")
_SIZE = re.compile(r"(data|context|tensor|pipeline)(?:-model)?-parallel[- ]size: (\d{1,7})")
_PEAK_MEMORY_TAG = "performance.peak_memory_bytes"
_OTHER_SPLITS = ("expert_model_parallel_size", "moe_expert_parallel_size", "gtp_weight_remat_size")
_MOST_ARGUMENTS = 5000


class MegatronLog(Grammar):
    format = FORMAT
    gauges: ClassVar = {
        "elapsed time per iteration (ms)": Gauge("step_seconds", 0.001),
        "tokens per gpu per second (tgs)": Gauge("tokens_per_second_per_device"),
    }

    @rule(
        " loss at iteration ",
        rf"(validation(?:-\S{{1,60}})?) loss at iteration ({WHOLE})( on \w{{1,20}} set)? \|(.*\|)$",
        closed=True,
    )
    def validation(self, found: Found) -> None:
        """Named as in its event files. After the training it evaluates once more, on each set."""
        suffix = found[1] + (found[3] or "")
        values = {}
        for key, value in between_bars(found[4]).items():
            name, _, what = key.rpartition(" ")
            values[f"{name} {suffix}{' ppl' if what == 'PPL' else ''}"] = value
        self.log.row(self, int(found[2]), values, trains=False)

    @rule("iteration ", rf"(?<![,\w] )iteration {{1,12}}({WHOLE})/ {{0,12}}({WHOLE}) \|(.*\|)$", closed=True)
    def row(self, found: Found) -> None:
        if " iteration " not in found[3].replace(" per iteration ", ""):  # else two rows have run into each other
            job = self.log.row(self, int(found[1]), between_bars(found[3]))
            if job:
                job.planned_step = int(found[2])

    @rule("using world size: ", r"using world size: (\d{1,7}), (.*)")
    def sizes(self, found: Found) -> None:
        job = self.log.begin(self)
        job.facts.hardware.world_size = int(found[1]) or None
        for name, size in _SIZE.findall(found[2]):
            setattr(job.sharding, f"{name}_parallel", int(size) or None)
        add_layout(job.facts)

    @rule("- arguments -", r"-{10} arguments -{10}")
    def arguments(self, found: Found) -> None:
        self.log.listen(self._line_of_arguments, self.log.begin(self), iter(range(_MOST_ARGUMENTS)))

    def _line_of_arguments(self, job: Draft, lines_left: Iterator[int], line: str) -> bool:
        if named := _ARGUMENT.fullmatch(line):
            job.add_param(named[1], named[2])
        goes_on = "end of arguments" not in line and next(lines_left, None) is not None
        if not goes_on:
            add_layout(job.facts)
        return goes_on

    @rule(
        ("max reserved: ", "max-reserved-"),
        r"memory \(([MG])B\) \|.{0,600}[ -]max[ -]reserved(?:-gigabytes)?: (\d{1,9}(?:\.\d{1,20})?)(?:$| )",
    )
    def memory(self, found: Found) -> None:
        """Megatron-LM counts in MiB, and Megatron-Bridge in billions of bytes."""
        tags, unit = self.log.job.facts.tags, MIB if found[1] == "M" else 10**9
        tags[_PEAK_MEMORY_TAG] = max(round(float(found[2]) * unit), int(tags.get(_PEAK_MEMORY_TAG, 0)))

    @rule(
        "number of parameters on",
        rf"number of parameters on \([\w, ]{{1,80}}\) model parallel rank [(\d, )]{{1,30}}: ({WHOLE})$",
    )
    def parameters(self, found: Found) -> None:
        """The count is one rank's, so it is the total only where the model is not split."""
        job = self.log.job
        sizes = job.sharding.tensor_parallel, job.sharding.pipeline_parallel
        others = (job.facts.params.get(name, 1) for name in _OTHER_SPLITS)
        if {*sizes, *others} == {1} and job.sharding.zero_stage != 3:
            job.facts.tags["parameters.total"] = int(found[1])

    @rule(" for parameters ...", r"using torch\.(\w{1,20}) for parameters \.\.\.")
    def dtype(self, found: Found) -> None:
        self.log.job.facts.tags["parameters.dtype"] = found[1]

    @rule("after training is done", r"\[after training is done\]", closed=True)
    def done(self, found: Found) -> None:
        self.log.training.is_done = True

    @rule("[exiting program ", r"\[(exiting program (?:after|at) [^\]]{1,80})\]", closed=True)
    def pause(self, found: Found) -> None:
        job = self.log.training
        job.info.paused = job.is_over = True
        if "SIGTERM" in found[1]:
            job.end(Exit(reason="interrupted", message=found[1]), Severity.ERROR)
