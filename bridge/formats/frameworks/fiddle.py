"""Fiddle's serialized config graphs, of which NeMo 2's `io.json` is one."""

from __future__ import annotations

import re
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.folders import in_any_checkpoint
from bridge.formats.spellings import accelerator, batch_size_tag, comparison_tags, positive
from bridge.model import Facts, Hardware, Param, Sharding
from bridge.parsing import jsons, limits
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten

_LABEL = re.compile(r"""\w+\(\w+=(?:(['"])(.*)\1|(.*))\)""", re.DOTALL)
_SEQUENCES = ("builtins.list", "builtins.tuple", "builtins.set", "builtins.frozenset")
_MEGATRON_SIZES = {
    "tensor_parallel": "tensor_model_parallel_size",
    "pipeline_parallel": "pipeline_model_parallel_size",
    "context_parallel": "context_parallel_size",
    "expert_parallel": "expert_model_parallel_size",
}


class Fiddle(Adapter):
    patterns = ("*.json", "*.txt", "*-unfinished")

    def claim(self, file: File) -> Claim | Refusal | None:
        return in_any_checkpoint(file, Role.JOB, proves_checkpoint=True) if file.name == "io.json" else None

    def recognise(self, file: File) -> Claim | None:
        if file.name == "io.json":  # not claimed, so it is unfinished
            return None
        head = jsons.head(file)
        known = head.startswith("{") and all(word in head for word in ('"objects"', '"pyref"', '"items"'))
        return Claim(file.path, Role.JOB) if known else None

    def read(self, file: File) -> Facts:
        graph = jsons.load_object(file)
        if "root" not in graph or not isinstance(graph.get("objects"), dict):
            raise FormatError("not a Fiddle graph: it needs `root` and `objects`")
        params = flatten(_Graph(graph["objects"]).value(graph["root"], 0))
        if not str(params.get("_target_")).startswith("nemo.") and "trainer.devices" not in params:
            return Facts(format="fiddle", params=params)
        return _nemo_facts(params)


class _Graph:
    """Builds plain containers. A shared node is built once, so the work is linear until `flatten` caps it."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self.objects = objects
        self.built: dict[int, Any] = {}

    def value(self, value: Any, depth: int) -> Any:
        limits.check(depth, limits.NESTING, "nesting")
        if not isinstance(value, dict):
            return value
        match value.get("type"):
            case "leaf":
                return value.get("value")
            case "pyref":
                return f"{value.get('module')}.{value.get('name')}"
            case "ref":
                key = value.get("key")
                if not isinstance(key, str) or not isinstance(self.objects.get(key), dict):
                    raise FormatError("the graph refers to a node that it does not have")
                node = self.objects[key]
                return self.value(node, depth + 1 if node.get("type") == "ref" else depth)
            case dict():
                return self.built[id(value)] if id(value) in self.built else self.node(value, depth + 1)
        raise FormatError("the graph has a value of an unknown type")

    def node(self, node: dict[str, Any], depth: int) -> Any:
        kind, items = self.value(node["type"], depth), node.get("items")
        if not isinstance(items, list) or not all(isinstance(item, list) and len(item) == 2 for item in items):
            raise FormatError("a node's `items` are not pairs of a label and a value")
        if kind in _SEQUENCES:
            elements = self.built.setdefault(id(node), [])
            elements.extend(self.value(child, depth) for _, child in items)
            return elements
        fields = self.built.setdefault(id(node), {})
        if isinstance(kind, str) and kind != "builtins.dict":
            metadata = self.value(node.get("metadata"), depth) if kind.endswith(("Config", "Partial")) else None
            fields["_target_"] = metadata.get("fn_or_cls", kind) if isinstance(metadata, dict) else kind
            if kind.endswith("Partial"):
                fields["_partial_"] = True
        for position, (label, child) in enumerate(items):
            match = _LABEL.fullmatch(str(label))
            fields[(match[2] if match[1] else match[3]) if match else str(position)] = self.value(child, depth)
        return fields


def _nemo_facts(params: dict[str, Param]) -> Facts:
    devices = params.get("trainer.devices")
    per_node = len(devices) or None if isinstance(devices, list) else positive(devices)
    nodes = positive(params.get("trainer.num_nodes", 1))
    world = per_node * nodes if per_node and nodes else None
    sizes = {
        name: positive(params.get(f"trainer.strategy.{key}")) or positive(params.get(f"model.config.{key}"))
        for name, key in _MEGATRON_SIZES.items()
    }
    kind, strategy = accelerator(params.get("trainer.accelerator")), str(params.get("trainer.strategy._target_", ""))
    tags = comparison_tags(params, base_model=("trainer.strategy.restore_config.path",))
    batch = next((positive(value) for key, value in params.items() if key.endswith(".global_batch_size")), None)
    return Facts(
        format="nemo",
        rank=2,
        params=params,
        tags=tags | batch_size_tag(batch),
        hardware=Hardware(
            accelerator=kind,
            gpu_count=per_node if kind == "gpu" else None,
            nodes=positive(params.get("trainer.num_nodes")),
            world_size=world,
        ),
        sharding=Sharding(
            strategy=strategy.rpartition(".")[2].removesuffix("Strategy").lower() or None,
            devices=world,
            **sizes,  # type: ignore[arg-type]
        ),
    )
