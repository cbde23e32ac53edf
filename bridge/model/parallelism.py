"""The parallel sizes that a training's settings or its mesh give, under the same names for every framework."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping

from bridge.model.run import Param

# A bare `tensor_parallel_size` is missing on purpose: that is how an inference engine is set up.
_SETTINGS = {
    "tensor_parallel": r"tensor_model_parallel_size|tensor_parallel_degree|autotp_size|parallelism_config[._]tp_size",
    "pipeline_parallel": r"pipeline_model_parallel_size|pipeline_parallel_degree",
    "context_parallel": r"context_parallel_(size|degree)|parallelism_config[._][cs]p_size",
    "expert_parallel": r"expert_model_parallel_size|expert_parallel_degree",
    "data_parallel": r"data_parallel_size",
    "data_shards": r"data_parallel_shard_degree|parallelism_config[._]dp_shard_size",
}
_SETTING = re.compile(rf"(?:^|[./])(?:{'|'.join(f'(?P<{size}>{names})' for size, names in _SETTINGS.items())})$")
_OF_ANOTHER_MODEL = re.compile(r"(?<![a-z])(vllm|rollout|generation|inference|eval|ref|teacher|reward|critic)(?![a-z])")
_AXES = {
    "data_shards": re.compile(r"fsdp.*|dp_shard|zero"),
    "data_parallel": re.compile(r"fsdp.*|dp_shard|zero|data|batch|d?dp|dp_replicate|replica(te|s|_dcn)?|diloco"),
    "tensor_parallel": re.compile(r"tensor.*|model|mdl|[tm]p"),
    "pipeline_parallel": re.compile(r"stage|pipe(line)?|pp"),
    "context_parallel": re.compile(r"context.*|seq(uence)?|[cs]p"),
    "expert_parallel": re.compile(r"experts?|ep"),
}


def sizes_in(params: Mapping[str, Param]) -> dict[str, int]:
    """The sizes that the params give, under `Sharding`'s field names. One on which two params differ is left out."""
    found: dict[str, set[int]] = defaultdict(set)
    for key, value in params.items():
        setting = _SETTING.search(key) if type(value) is int and value > 0 else None
        if setting and setting.lastgroup and not _OF_ANOTHER_MODEL.search(key):
            found[setting.lastgroup].add(value)
    return {size: values.pop() for size, values in found.items() if len(values) == 1}


def sizes_of(mesh: Mapping[str, int]) -> dict[str, int]:
    """The sizes that a mesh gives. Empty if it is split along an unknown axis, as `x` may be part of any size."""
    axes = {size: [axis for axis in mesh if names.fullmatch(axis.lower())] for size, names in _AXES.items()}
    named = {axis for found in axes.values() for axis in found}
    if any(size > 1 and axis not in named for axis, size in mesh.items()):
        return {}
    return {size: math.prod(mesh[axis] for axis in found) for size, found in axes.items() if found}
