"""What torchtitan prints. No other file of its runs has the mesh or the GPU."""

from __future__ import annotations

import contextlib
import math
import re
from typing import ClassVar

from bridge.errors import FormatError
from bridge.formats.console.draft import Draft
from bridge.formats.console.grammar import NUMBER, WHOLE, WITH_COMMAS, Found, Grammar, numbers, rule, without_commas
from bridge.formats.console.mentions import add_gpus
from bridge.formats.framework import Framework
from bridge.model.job import Gauge
from bridge.parsing import jsons
from bridge.parsing.flatten import flatten

_GIB = 1 << 30
_FIELD = re.compile(rf"(\w{{1,40}}): {{1,8}}(\d{{1,3}}(?:,\d{{3}}){{1,5}}(?:\.\d{{1,9}})?|{NUMBER})(?:GiB|%|(?= |$))")
_SIZES = {"tp": "tensor_parallel", "pp": "pipeline_parallel", "cp": "context_parallel", "ep": "expert_parallel"}
_MESH_ORDER = ("pp", "dp_replicate", "dp_shard", "cp", "tp")
_MOST_CONFIG_LINES = 5000


class TorchtitanLog(Grammar):
    format = "torchtitan"
    gauges: ClassVar = {
        "tps": Gauge("tokens_per_second_per_device"),
        "mfu": Gauge("mfu"),
        "memory": Gauge("peak_memory_bytes", _GIB),
    }

    @rule("GiB(", rf"(validate )?step: {{1,8}}({WHOLE})  (loss: .{{1,100}} memory: {{1,4}}[\d.]{{1,10}}GiB\(.*)")
    def row(self, found: Found) -> None:
        values = numbers(_FIELD.findall(found[3]))
        loss = values.get("loss", 0.0)
        if loss < 0 and loss.is_integer():  # a pipeline stage that has no loss prints -1 for each micro-batch
            return
        prefix = "validate/" if found[1] else ""
        self.log.row(self, int(found[2]), {prefix + key: value for key, value in values.items()}, trains=not prefix)

    @rule("Building device mesh with", r"Building device mesh with parallelism: (.{1,200})")
    def mesh(self, found: Found) -> None:
        self._add_mesh({name: int(size) for name, size in re.findall(r"(\w+)=(\d{1,6})", found[1])})

    @rule("-D device mesh with", r"Building \d-D device mesh with \[([\w', ]{0,200})\], \[([\d, ]{0,60})\]")
    def mesh_of_2025(self, found: Found) -> None:
        """It leaves out the axes of size 1, and may split `dp_shard` for the experts."""
        sizes = dict(zip(re.findall(r"\w+", found[1]), map(int, re.findall(r"\d{1,6}", found[2])), strict=False))
        shards = [sizes.pop(name) for name in list(sizes) if name.startswith("dp_shard")]
        self._add_mesh(dict.fromkeys(_MESH_ORDER, 1) | sizes | {"dp_shard": math.prod(shards)})

    def _add_mesh(self, sizes: dict[str, int]) -> None:
        job = self.log.begin(self)
        if all(sizes.get(axis) for axis in _MESH_ORDER):
            sharding = job.sharding
            sharding.mesh = {axis: sizes[axis] for axis in _MESH_ORDER}  # the experts use the ranks of other axes
            sharding.devices = job.facts.hardware.world_size = math.prod(sharding.mesh.values())
            sharding.data_parallel, sharding.data_shards = sizes["dp_replicate"] * sizes["dp_shard"], sizes["dp_shard"]
            sharding.strategy = "fsdp" if sizes["dp_shard"] > 1 else "ddp" if sizes["dp_replicate"] > 1 else None
            for axis, field in _SIZES.items():
                setattr(sharding, field, sizes.get(axis))

    @rule(" capacity: ", r"CUDA capacity: (.{1,60}) with (\d{1,4}\.\d{1,4})GiB memory")
    def gpu(self, found: Found) -> None:
        add_gpus(self.log.job, found[1], memory_bytes=round(float(found[2]) * _GIB))

    @rule(" total parameters", rf"Model (\S{{1,40}}) (\S{{1,40}}) size: ({WITH_COMMAS}) total parameters")
    def model(self, found: Found) -> None:
        job = self.log.job
        job.facts.derived_params |= {"model.name": found[1], "model.flavor": found[2]}
        job.facts.tags["parameters.total"] = int(without_commas(found[3]))

    @rule("Trainer is initialized with ", r"Trainer is initialized with (.{1,300})")
    def sizes(self, found: Found) -> None:
        job = self.log.job
        named = re.findall(rf"([a-z][a-z ]*) ({WHOLE})", found[1])
        named += [(name, size) for size, name in re.findall(rf"({WHOLE}) (tokens per [\w ]{{1,30}})", found[1])]
        sizes = {name.lower().replace(" ", "_"): int(size) for name, size in named}
        job.facts.derived_params |= sizes
        job.planned_step = sizes.get("total_steps")

    @rule("Running with configs: {", r"Running with configs: \{$")
    def config(self, found: Found) -> None:
        self.log.listen(self._line_of_config, self.log.begin(self), ["{"])

    def _line_of_config(self, job: Draft, lines: list[str], line: str) -> bool:
        lines.append(line)
        if line.rstrip() == "}":
            with contextlib.suppress(FormatError):  # another rank's lines came between
                job.facts.params = flatten(jsons.parse("".join(lines)))
        return line.rstrip() != "}" and len(lines) < _MOST_CONFIG_LINES

    @rule("Training completed", r"^\[titan\] .{0,100}Training completed")
    def done(self, found: Found) -> None:
        self.log.training.is_done = True


FRAMEWORK = Framework(
    console=TorchtitanLog,
    gauges={
        "time_metrics/end_to_end(s)": Gauge("step_seconds"),
        "throughput(tps)": Gauge("tokens_per_second_per_device"),
        "mfu(%)": Gauge("mfu"),
        "memory/max_reserved(GiB)": Gauge("peak_memory_bytes", _GIB),
    },
)
