"""Megatron-LM, Megatron-Bridge and Megatron-DeepSpeed, and the checkpoints that NeMo writes with them."""

from bridge.formats.framework import Framework, has_reached
from bridge.formats.frameworks.megatron.arguments import TELLTALE_ARGUMENT, add_layout
from bridge.formats.frameworks.megatron.console import MegatronLog
from bridge.model import Facts
from bridge.model.job import Gauge


def _with_arguments(facts: Facts) -> None:
    """Each argument is a text summary."""
    planned = facts.params.get("train_iters")
    curves = [series for series in facts.series if " vs " not in series.key]  # those count samples or tokens
    if TELLTALE_ARGUMENT in facts.params:
        add_layout(facts)
        if curves and type(planned) is int:
            facts.finished = has_reached(curves, planned)


FRAMEWORK = Framework(
    console=MegatronLog,
    gauges={"iteration-time": Gauge("step_seconds"), "mem-reserved-bytes": Gauge("peak_memory_bytes")},
    with_arguments=_with_arguments,
)
