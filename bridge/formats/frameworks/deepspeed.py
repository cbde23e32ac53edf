"""DeepSpeed: its settings file, its ZeRO checkpoints, and its CSV monitor.

The layout follows from the first rank, as all ranks hold slices of equal length. With tensor or pipeline parallelism,
or with experts, only the sizes are given. An offloaded optimizer counts towards no device.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from dataclasses import replace
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.checkpoints.arrays import size_in_bytes, sized_array
from bridge.formats.checkpoints.tensor_ranks import rank_names
from bridge.formats.checkpoints.torch_saves import arrays_in, size_of
from bridge.formats.folders import in_any_checkpoint, in_unnumbered_checkpoint
from bridge.formats.framework import Document, Framework, SettingsFile, Table
from bridge.formats.spellings import batch_size_tag, positive, software
from bridge.model import Array, Facts, Hardware, Sharding
from bridge.parsing import limits, pickles
from bridge.parsing.cells import whole
from bridge.parsing.files import File, Folder
from bridge.parsing.flatten import flatten
from bridge.parsing.frames import Frame
from bridge.parsing.inert import fields_of

FORMAT = "deepspeed"
_MODEL_STATES = "mp_rank_00_model_states.pt"
_FIRST_RANK = "zero_pp_rank_0_"
_OPTIMIZER_STATES = f"{_FIRST_RANK}mp_rank_00_optim_states.pt"
_MONITORS_PREFIX = "Train_Samples_"
_BELOW_THE_TRAINERS_COPY = -2


def _config_facts(config: Document) -> Facts:
    params = flatten(config, FORMAT)
    return Facts(
        format=FORMAT,
        params=params,
        tags=batch_size_tag(positive(config.get("train_batch_size"))),
        sharding=Sharding(strategy=FORMAT, zero_stage=whole(params.get("deepspeed.zero_optimization.stage"))),
    )


class ZeroCheckpoint(Adapter):
    """The first rank's files describe all of them."""

    patterns = (_MODEL_STATES, f"{_FIRST_RANK}{_MODEL_STATES}", f"*{_OPTIMIZER_STATES}")

    def claim(self, file: File) -> Claim | Refusal | None:
        if not file.name.endswith(_MODEL_STATES):
            return None
        # The Trainer and Lightning have it in a checkpoint of their own.
        outer = in_any_checkpoint(replace(file, folder=file.folder.parent), Role.WEIGHTS)
        if isinstance(outer, Claim) and outer.checkpoint == file.folder.parent.path:
            return outer
        if file.folder.parent.name.endswith(".ckpt"):
            return in_unnumbered_checkpoint(file.folder.parent, Role.WEIGHTS)
        return in_any_checkpoint(file, Role.WEIGHTS, proves_checkpoint=True)

    def read(self, file: File) -> Facts:
        state = fields_of(pickles.load_without_weights(file))
        if "dp_world_size" not in state:
            raise FormatError("not DeepSpeed's model states: it has no `dp_world_size`")
        config = fields_of(state.get("ds_config"))
        facts = _config_facts(config) if config else Facts(format=FORMAT)
        facts.params, facts.derived_params, facts.rank = {}, facts.params, _BELOW_THE_TRAINERS_COPY
        facts.software = software(FORMAT, state.get("ds_version"))
        facts.item, facts.sharding = FORMAT, _layout(file.folder, state, facts.sharding or Sharding(strategy=FORMAT))
        facts.hardware = Hardware(world_size=facts.sharding.devices)
        steps, samples = positive(state.get("global_steps")), positive(state.get("global_samples"))
        if steps and samples and samples % steps == 0:
            facts.tags.setdefault("global_batch_size", samples // steps)
        return facts


def _layout(folder: Folder, state: Document, sharding: Sharding) -> Sharding:
    data, model = positive(state.get("dp_world_size")), positive(state.get("mp_world_size"))
    degrees = fields_of(state.get("checkpoint_parallel_dimensions"))
    # Pipeline stages and experts have files of their own, and the first rank's shows only a part of the model.
    has_parts = any(name.startswith(("layer_", "expp_rank_", "mp_rank_01")) for name in folder.names)
    sharding.data_parallel = data
    sharding.tensor_parallel = positive(degrees.get("tp_degree"))
    sharding.pipeline_parallel = positive(degrees.get("pp_degree"))
    if data and model == 1 and not has_parts:
        is_split = sharding.zero_stage == 3
        sharding.devices, sharding.data_shards = data, data if is_split else 1
        ranks = rank_names(data)
        sharding.arrays = _split_weights(state, ranks) if is_split else _whole_weights(state, ranks)
        sharding.arrays += _optimizer(folder, state, ranks)
    return sharding


def _whole_weights(state: Document, ranks: tuple[str, ...]) -> list[Array]:
    buffers = state["buffer_names"] if isinstance(state.get("buffer_names"), list) else []
    arrays = arrays_in(state.get("module"))
    for array in arrays:
        array.splits, array.devices, array.kind = (), ranks, "other" if array.name in buffers else None
    return arrays


def _split_weights(state: Document, ranks: tuple[str, ...]) -> list[Array]:
    """Under stage 3 the module's tensors are empty, and each rank has a flat slice of every parameter."""
    dtypes = Counter(array.dtype for array in arrays_in(state.get("module")) if array.bytes == 0)
    dtype = dtypes.most_common(1)[0][0] if dtypes else None
    groups = state["param_shapes"] if isinstance(state.get("param_shapes"), list) else [state.get("param_shapes")]
    shapes = {name: size for group in (*groups, state.get("frozen_param_shapes")) for name, size in _items(group)}
    limits.check(len(shapes), limits.VALUES, "tensors")
    arrays = []
    for name, size in shapes.items():
        shape = size_of(size)
        arrays.append(array := sized_array(name, shape, dtype))
        if array.bytes is not None:
            array.splits, array.devices = (len(ranks),), ranks
            array.slice_bytes = size_in_bytes((-(-math.prod(shape) // len(ranks)),), dtype)
    return arrays


def _items(mapping: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in fields_of(mapping).items() if isinstance(name, str)]


def _optimizer(folder: Folder, state: Document, ranks: tuple[str, ...]) -> list[Array]:
    """With ZeRO each rank has flat slices of one length. Without, each has all, and it is saved with the model."""
    arrays = arrays_in(state.get("optimizer"), "optimizer", "optimizer")
    for array in arrays:
        array.splits, array.devices = (), ranks
    name = next((name for name in sorted(folder.names) if name.endswith(_OPTIMIZER_STATES)), None)
    if name is None:
        return arrays
    with contextlib.suppress(FileNotFoundError):
        saved = fields_of(pickles.load_without_weights(folder.file(name))).get("optimizer_state_dict")
        arrays = arrays_in(saved, "optimizer", "optimizer")
    offloaded = fields_of(fields_of(state.get("ds_config")).get("zero_optimization")).get("offload_optimizer")
    for array in arrays:
        array.splits, array.devices = (), ranks
        array.on_host = fields_of(offloaded).get("device") in ("cpu", "nvme")
        if array.shape and len(array.shape) == 1 and array.bytes is not None:
            array.shape, array.bytes = (array.shape[0] * len(ranks),), array.bytes * len(ranks)
            array.splits = (len(ranks),)
    return arrays


def _is_monitor_file(file: File, columns: list[str]) -> bool:
    return file.name.startswith(_MONITORS_PREFIX) and {"step", file.stem.removeprefix(_MONITORS_PREFIX)} <= set(columns)


def _under_its_tag(file: File, rows: Frame) -> Frame:
    """The monitor names the file after the whole tag, and the column after its last part."""
    return rows.renamed(lambda key: key if key == "step" else f"Train/Samples/{key}")


FRAMEWORK = Framework(
    table=Table(
        FORMAT,
        fits=_is_monitor_file,
        names=(f"{_MONITORS_PREFIX}*.csv",),
        place=lambda file: Claim(file.path, within=file.folder.path),
        steps=("step",),
        prepare=_under_its_tag,
    ),
    settings=SettingsFile(
        lambda file, settings: "zero_optimization" in settings,
        lambda file, settings: _config_facts(settings).model_copy(update={"alternative": True}),
        marker=r'"zero_optimization"\s*:',
        makes_run=True,
    ),
)
