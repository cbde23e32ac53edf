"""Tells a checkpoint's weights from its optimizer's state, and counts the parameters.

It goes by names, so an unusual buffer counts as a weight. A moving average does not. There is no count if the weights
are packed or an adapter's, are spread over several items, or if an output layer may be the embedding under a second
name.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable

from bridge.model.sharding import Array, Kind

_OPTIMIZER = re.compile(r"(^|[./])(optim(izer)?s?(_\w+)?|opt_?states?|exp_avg(_sq)?)([./]|$)")
_NO_PARAMETER = re.compile(
    r"(^|[./])(_?rngs?(_\w+)?|batch_stats|running_\w+|inv_freq|freqs_cis|(cos|sin)_cached|_extra_state|masked_bias"
    r"|(lr_)?schedulers?|data_?loader|metrics)([./]|$)"
)
_SECOND_SET = re.compile(r"(^|[./_])ema([./_]|$)|^ref(erence)?(_model)?[./]")
_CONTAINERS = re.compile(r"^((default|items|state|train_state|params|ema_params|model|module)[./])+")
_PACKED = re.compile(r"(weight|kernel|blocks)\w*$")
_ADAPTER = re.compile(r"lora_|adapter")


def without_containers(name: str) -> str:
    """`layer.w` for `train_state.params.layer.w`."""
    return _CONTAINERS.sub("", name)


def is_optimizers(name: str) -> bool:
    return bool(_OPTIMIZER.search(name))


def _is_float(array: Array) -> bool:
    return "float" in (array.dtype or "")


def _kind_by_name(array: Array) -> Kind:
    if is_optimizers(array.name):
        return "optimizer"
    is_number = _is_float(array) or array.dtype is None or _PACKED.search(array.name)
    is_a_mask = array.name.endswith(("attn.bias", "attention.bias", "mask", "tril")) and len(array.shape or ()) > 1
    return (
        "weights"
        if is_number and array.shape != () and not is_a_mask and not _NO_PARAMETER.search(array.name)
        else "other"
    )


def add_kinds(arrays: list[Array]) -> None:
    """Sets each array's `kind`. A second set of weights, such as a moving average or a frozen reference, is `other`."""
    for array in arrays:
        array.kind = array.kind or _kind_by_name(array)
    weights = [array for array in arrays if array.kind == "weights"]
    has_plain_ones = not all(_SECOND_SET.search(array.name) for array in weights)
    seen = set()
    for array in weights:
        identity = without_containers(array.name), array.shape
        if identity in seen or (has_plain_ones and _SECOND_SET.search(array.name)):
            array.kind = "other"
        else:
            seen.add(identity)


def parameters_by_dtype(arrays: list[Array]) -> Counter[str]:
    """Empty where the arrays do not show the model's count: they are packed, an adapter's, or perhaps tied."""
    weights = [array for array in arrays if array.kind == "weights"]
    if not all(_is_float(array) and array.shape is not None for array in weights):
        return Counter()
    if all(_ADAPTER.search(array.name) for array in weights):
        return Counter()
    # Tied weights share one optimizer state, so a weight with a state of its own is not tied.
    states = [array.name for array in arrays if array.kind == "optimizer"]
    if not all(_has_state(array, states) for array in weights if array.may_be_tied):
        return Counter()
    counts = Counter[str]()
    for array in weights:
        counts[str(array.dtype)] += math.prod(array.shape or ())
    return +counts


def _has_state(array: Array, states: Iterable[str]) -> bool:
    own_name = ".".join(array.name.split(".")[-2:])
    return any(f".{own_name}." in state for state in states)
