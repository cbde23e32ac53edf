"""What Megatron's arguments say, wherever they were found."""

from __future__ import annotations

from collections.abc import Mapping

from bridge.formats.spellings import positive
from bridge.model import Facts, Param, Sharding

FORMAT = "megatron"
TELLTALE_ARGUMENT = "tensor_model_parallel_size"


def setting(params: Mapping[str, Param], name: str) -> Param:
    """Also finds the name in a nested config, where Megatron-Bridge and NeMo have it."""
    return next((value for key, value in params.items() if key == name or key.endswith(f".{name}")), None)


def add_layout(facts: Facts) -> Facts:
    """Adds the strategy and the world size. The parallel sizes are read later, as for any framework."""
    params = facts.params
    facts.hardware.world_size = positive(params.get("world_size")) or facts.hardware.world_size
    facts.sharding = facts.sharding or Sharding()
    facts.sharding.strategy, facts.sharding.devices = FORMAT, facts.hardware.world_size
    if params.get("deepspeed") is True:
        facts.sharding.zero_stage = params.get("zero_stage") if type(params.get("zero_stage")) is int else None
    return facts
