"""The arguments in Megatron's checkpoints, and with them the layout of its distributed ones."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.checkpoints.tensor_ranks import Tensor
from bridge.formats.folders import in_any_checkpoint
from bridge.formats.frameworks.fiddle import Fiddle
from bridge.formats.frameworks.lightning import HPARAMS
from bridge.formats.frameworks.megatron import placement
from bridge.formats.frameworks.megatron.arguments import FORMAT, add_layout, setting
from bridge.formats.spellings import positive
from bridge.model import Facts, Sharding
from bridge.model.parallelism import sizes_in
from bridge.parsing import limits, pickles, yamls
from bridge.parsing.cells import whole
from bridge.parsing.files import File, Folder
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

_COMMON, _RUN_CONFIG, _RANKS_FILE = "common.pt", "run_config.yaml", "model_optim_rng.pt"
_LATEST = "latest_checkpointed_iteration.txt"
_COMMON_STATE = "common_state/"
_FIRST_RANK = re.compile(r"mp_rank_00(_000){0,2}")
_SHARDED_OBJECT = re.compile(r".*/shard_[\d.]+_[\d.]+")
_RNG_STATE = re.compile(r"rng_state/shard_[\d.]+_(\d{1,6})\.(\d{1,6})")
_BELOW_THE_EVENT_FILES = -2
"""Event files have an enum's name where a pickle has its number."""

Objects = Mapping[str, Mapping[str, Any]]


class Megatron(Adapter):
    patterns = (_COMMON, _RUN_CONFIG, _RANKS_FILE, _LATEST, "metadata.json")

    def claim(self, file: File) -> Claim | Refusal | None:
        if file.name == _LATEST:
            return Refusal("it only names the latest checkpoint")
        if file.name == _RANKS_FILE:  # each rank's file has all the arguments
            return in_any_checkpoint(file, Role.JOB) if _FIRST_RANK.fullmatch(file.folder.name) else None
        is_in_a_checkpoint = not file.folder.names.isdisjoint(("metadata.json", ".metadata", "train_state.pt"))
        ours = file.name in (_COMMON, _RUN_CONFIG) and is_in_a_checkpoint
        return in_any_checkpoint(file, Role.SETTINGS, proves_checkpoint=True) if ours else None

    def read(self, file: File) -> Facts:
        if file.suffix == ".yaml":
            return add_layout(Facts(format="megatron-bridge", params=flatten(yamls.load_mapping(file))))
        return _argument_facts(pickles.load_without_weights(file))


def _argument_facts(state: Any) -> Facts:
    arguments = fields_of(fields_of(state).get("args"))
    facts = Facts(format=FORMAT, params=flatten(arguments) if arguments else {}, rank=_BELOW_THE_EVENT_FILES)
    return add_layout(facts) if arguments else facts


def wrote(folder: Folder, objects: Objects) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if "metadata.json" in folder.names and b"sharded_backend" in folder.file("metadata.json").head():
            return True
    return any(map(_SHARDED_OBJECT.fullmatch, objects))


def read_distributed(folder: Folder, tensors: list[Tensor], objects: Objects, writers: int) -> Facts:
    facts = Facts(format=FORMAT)
    try:
        facts = _common_state(folder, objects) or facts
    except (FormatError, FileNotFoundError) as error:
        facts.warnings.append(f"left out Megatron's arguments, which lie among the weights: {error}")
    given = facts if facts.params else _settings_beside(folder)
    known = given.sharding or Sharding()
    sizes = sizes_in(given.params) | {name: size for name, size in known if name.endswith("_parallel") and size}
    if rng_state := next(filter(None, map(_RNG_STATE.fullmatch, objects)), None):
        sizes = {"pipeline_parallel": int(rng_state[1]), "tensor_parallel": int(rng_state[2])} | sizes
    # Every rank writes its own part of a distributed optimizer.
    devices = known.devices or (writers if any(map(placement.is_flat_optimizer, tensors)) else None)
    ranks = _ranks(given, sizes, devices, writers)
    facts.sharding = Sharding.model_validate(
        sizes | {"strategy": FORMAT, "devices": devices, "devices_at_least": writers or None}
    )
    facts.sharding.worked_out = [] if known.devices else ["devices"]
    facts.sharding.arrays = placement.placed(tensors, ranks) if ranks else [tensor.unplaced() for tensor in tensors]
    return facts


def _common_state(folder: Folder, objects: Objects) -> Facts | None:
    """The newest Megatron has no `common.pt`, but a list of one such dict among the weights."""
    place = next((place for name, place in objects.items() if name.startswith(_COMMON_STATE)), None)
    if place is None:
        return None
    name, start, length = str(place.get("relative_path")), whole(place.get("offset")), whole(place.get("length"))
    if "/" in name or "\0" in name or start is None or length is None or min(start, length) < 0:
        raise FormatError("the metadata does not say where")
    limits.check(length, limits.CHECKPOINT_PICKLE_BYTES, "their size")
    state = pickles.load(folder.file(name).part(start, length), limits.CHECKPOINT_PICKLE_BYTES)
    return _argument_facts(state[0] if isinstance(state, list) and state else state)


def _settings_beside(folder: Folder) -> Facts:
    """Megatron-LM's, Megatron-Bridge's, NeMo 2's or NeMo 1's. Their own reading reports any damage."""
    candidates: list[tuple[Adapter, Folder, str]] = [
        (Megatron(), folder, _COMMON),
        (Megatron(), folder, _RUN_CONFIG),
        (Fiddle(), folder.parent, "context/io.json"),
        (Megatron(), folder.parent.parent, HPARAMS),
    ]
    for adapter, holder, name in candidates:
        with contextlib.suppress(FormatError, FileNotFoundError, NotADirectoryError):
            if name.partition("/")[0] in holder.names and (facts := adapter.read(holder.file(name))).params:
                return facts
    return Facts(format=FORMAT)


def _ranks(given: Facts, sizes: dict[str, int], devices: int | None, writers: int) -> placement.Ranks | None:
    """None where a writer's rank does not tell its stage."""
    tensor, pipeline = sizes.get("tensor_parallel"), sizes.get("pipeline_parallel")
    count = devices or (writers if pipeline == 1 else None)
    if not (tensor and pipeline and count) or count < writers or count % pipeline:
        return None
    if pipeline > 1 and setting(given.params, "use_tp_pp_dp_mapping"):
        return None
    divides_optimizer = setting(given.params, "use_distributed_optimizer")
    return placement.Ranks(
        count,
        tensor,
        pipeline,
        experts=sizes.get("expert_parallel"),
        expert_tensor=positive(setting(given.params, "expert_tensor_parallel_size")) or tensor,
        divides_optimizer=divides_optimizer if isinstance(divides_optimizer, bool) else None,
    )
