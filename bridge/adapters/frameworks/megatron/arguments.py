"""What Megatron's arguments say, wherever they were found."""

from __future__ import annotations

from collections.abc import Mapping

from bridge.adapters.devices import positive
from bridge.model import Facts, Param, Sharding

FORMAT = "megatron"
MARK = "tensor_model_parallel_size"


def setting(params: Mapping[str, Param], name: str) -> Param:
    """Megatron-Bridge and NeMo have the same names, further down."""
    return next((value for key, value in params.items() if key == name or key.endswith(f".{name}")), None)


def add_what_they_say(facts: Facts) -> Facts:
    """The parallel sizes are left to the rule for all frameworks."""
    params = facts.params
    facts.hardware.world_size = positive(params.get("world_size")) or facts.hardware.world_size
    facts.sharding = facts.sharding or Sharding()
    facts.sharding.strategy, facts.sharding.devices = FORMAT, facts.hardware.world_size
    if params.get("deepspeed") is True:
        facts.sharding.zero_stage = params.get("zero_stage") if type(params.get("zero_stage")) is int else None
    return facts
