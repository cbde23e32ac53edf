"""Counts the parameters of a live PyTorch module or JAX tree."""

from __future__ import annotations

import math
import sys
from collections import Counter
from typing import Any

from bridge.model import Tag


def arrays_of(model: Any) -> list[Any]:
    if callable(getattr(model, "named_parameters", None)):
        return list(model.parameters())
    leaves = sys.modules["jax"].tree_util.tree_leaves(model) if "jax" in sys.modules else []
    return [leaf for leaf in leaves if hasattr(leaf, "shape") and hasattr(leaf, "dtype")]


def parameter_tags(model: Any) -> dict[str, Tag]:
    """Empty where this process cannot see the whole model."""
    arrays = arrays_of(model)
    modules = model.modules() if callable(getattr(model, "named_modules", None)) else ()
    is_partial = any(type(module).__name__ == "FullyShardedDataParallel" for module in modules)
    if not arrays or is_partial or any(type(array).__name__ == "UninitializedParameter" for array in arrays):
        return {}
    by_dtype = Counter[str]()
    for array in arrays:
        by_dtype[str(array.dtype).removeprefix("torch.")] += _size(array)
    tags: dict[str, Tag] = {"parameters.total": by_dtype.total(), "parameters.dtype": by_dtype.most_common(1)[0][0]}
    if hasattr(arrays[0], "requires_grad"):
        tags["parameters.trainable"] = sum(_size(array) for array in arrays if array.requires_grad)
    return tags


def _size(array: Any) -> int:
    """DeepSpeed's ZeRO-3 keeps only a part of an array here, and bitsandbytes packs two weights into a byte."""
    unpacked = getattr(getattr(array, "quant_state", None), "shape", None)
    return int(getattr(array, "ds_numel", None) or math.prod(unpacked or array.shape))
