"""MaxText: what it prints, the files in its `metrics` folder, and the settings in its event files."""

from __future__ import annotations

import math
import re
from typing import ClassVar

from bridge.adapters import Claim
from bridge.formats.console.grammar import NUMBER, NUMBER_ENDS, WHOLE, Found, Grammar, numbers, rule
from bridge.formats.framework import Framework, Table, has_reached
from bridge.formats.spellings import accelerator, positive
from bridge.model import Facts
from bridge.model.job import Gauge
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

FORMAT = "maxtext"
_METRICS_FILE = re.compile(r"metrics_step_\d+_to_step_\d+\.txt")
_FIELD = re.compile(rf", ([\w/ ]{{1,40}})(?:: |=)({NUMBER}){NUMBER_ENDS}")
_BATCH = "global_batch_size_to_train_on"


class MaxTextLog(Grammar):
    format = FORMAT
    gauges: ClassVar = {"seconds": Gauge("step_seconds"), "Tokens/s/device": Gauge("tokens_per_second_per_device")}

    @rule("completed ", rf"completed (?:profiler activation/deactivation )?step: ({WHOLE})(, .*)")
    def row(self, found: Found) -> None:
        self.log.row(self, int(found[1]), numbers(_FIELD.findall(found[2])))

    @rule("Completed eval after", rf"Completed eval after train step ({WHOLE})(, .*)")
    def evaluation(self, found: Found) -> None:
        values = numbers(_FIELD.findall(found[2]))
        self.log.row(self, int(found[1]), {f"eval/{key}": value for key, value in values.items()}, trains=False)

    @rule("Completed eval step", r"Completed eval step")
    def batch_of_an_evaluation(self, found: Found) -> None:
        """Ignored, so that the general rule does not take it for a step of the training."""

    @rule("Config param ", r"Config param (\w{1,100}): ?(.*)")
    def setting(self, found: Found) -> None:
        job = self.log.begin(self)
        job.add_param(found[1], found[2])
        if found[1] == "steps" and (steps := positive(job.facts.params.get("steps"))):
            job.planned_step = steps - 1  # it has no closing line
        if found[1] in (_BATCH, "weight_dtype"):
            _add_tags(job.facts)

    @rule("Num_devices: ", r"Num_devices: (\d{1,7}), shape \(([\d, ]{1,200})\)")
    def mesh(self, found: Found) -> None:
        job, shape = self.log.job, list(map(int, re.findall(r"\d{1,7}", found[2])))
        job.sharding.devices, axes = int(found[1]) or None, job.facts.params.get("mesh_axes")
        if isinstance(axes, list) and len(axes) == len(shape) and math.prod(shape) == job.sharding.devices:
            job.sharding.mesh = dict(zip(map(str, axes), shape, strict=True))

    @rule("Using (GB) ", r"Using \(GB\) [\d.]{1,10} / [\d.]{1,10} \([\d.]{1,20}%\) on (\w{1,10})")
    def device(self, found: Found) -> None:
        """The param `hardware` is only a default, and the memory here is what XLA may take."""
        self.log.job.facts.hardware.accelerator = accelerator(found[1])


def _add_tags(facts: Facts) -> None:
    params = facts.params
    found = {
        "global_batch_size": positive(params.get(_BATCH)),
        "parameters.total": positive(params.get("num_model_parameters")),
        "parameters.dtype": dtype if isinstance(dtype := params.get("weight_dtype"), str) else None,
    }
    facts.tags |= {tag: value for tag, value in found.items() if value}


def _with_arguments(facts: Facts) -> None:
    if _BATCH in facts.params:
        _add_tags(facts)
        if facts.series and (steps := positive(facts.params.get("steps"))):
            facts.finished = has_reached(facts.series, steps - 1)


def _in_its_run(file: File) -> Claim:
    """MaxText begins a new file every so many steps."""
    return Claim(file.path, within=(file.folder.parent if file.folder.name == "metrics" else file.folder).path)


def _without_batches_of_evaluations(file: File, rows: Frame) -> Frame:
    """Each has the mean so far, at the number of its batch. Only an evaluation's last row has the totals."""
    is_running = rows.has("eval/avg_loss") & ~rows.has("eval/total_loss")
    return rows.where(~is_running) if "eval/step_time_seconds" in rows.columns else rows


FRAMEWORK = Framework(
    table=Table(
        FORMAT,
        fits=lambda file, columns: _METRICS_FILE.fullmatch(file.name),
        names=("metrics_step_*_to_step_*.txt",),
        place=_in_its_run,
        steps=("step",),
        ignored=frozenset({"run_name"}),
        prepare=_without_batches_of_evaluations,
    ),
    console=MaxTextLog,
    gauges={
        "perf/step_time_seconds": Gauge("step_seconds"),
        "perf/per_device_tokens_per_sec": Gauge("tokens_per_second_per_device"),
    },
    with_arguments=_with_arguments,
)
