"""Accelerate's launch file."""

from __future__ import annotations

from bridge.formats.framework import Document, Framework, SettingsFile
from bridge.formats.spellings import positive
from bridge.model import Facts, Hardware, Sharding
from bridge.parsing.cells import whole
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten

_STRATEGIES = {"DEEPSPEED": "deepspeed", "FSDP": "fsdp", "MEGATRON_LM": "megatron"}


def _settings(file: File, settings: Document) -> Facts:
    params = flatten(settings, "accelerate")
    kind, processes = str(params.get("accelerate.distributed_type")), positive(settings.get("num_processes"))
    strategy = "ddp" if kind.startswith("MULTI_") else _STRATEGIES.get(kind)
    device = "cpu" if settings.get("use_cpu") is True else kind[6:].lower() if kind.startswith("MULTI_") else None
    megatron = "accelerate.megatron_lm_config.megatron_lm_"
    sharding = Sharding(
        strategy=strategy,
        devices=processes,
        zero_stage=whole(params.get("accelerate.deepspeed_config.zero_stage")),
        tensor_parallel=positive(params.get(f"{megatron}tp_degree")),
        pipeline_parallel=positive(params.get(f"{megatron}pp_degree")),
    )
    return Facts(
        format="accelerate",
        alternative=True,
        params=params,
        hardware=Hardware(accelerator=device, world_size=processes, nodes=positive(settings.get("num_machines"))),
        sharding=sharding if strategy else None,
    )


FRAMEWORK = Framework(
    settings=SettingsFile(
        lambda file, settings: "compute_environment" in settings,
        _settings,
        marker=r"^compute_environment\s*:",
        makes_run=True,
    )
)
