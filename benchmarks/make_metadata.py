"""Writes the `.metadata` of a Llama-like model and its Adam states, as FSDP2 saves it, without needing torch."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

WIDTH, INNER, KEYS_AND_VALUES, WORDS = 8192, 28672, 1024, 128_256
_METADATA, _FILESYSTEM = "torch.distributed.checkpoint.metadata", "torch.distributed.checkpoint.filesystem"
_LAYER = {
    "attention.wq": (WIDTH, WIDTH),
    "attention.wk": (KEYS_AND_VALUES, WIDTH),
    "attention.wv": (KEYS_AND_VALUES, WIDTH),
    "attention.wo": (WIDTH, WIDTH),
    "feed_forward.w1": (INNER, WIDTH),
    "feed_forward.w2": (WIDTH, INNER),
    "feed_forward.w3": (INNER, WIDTH),
    "attention_norm": (WIDTH,),
    "ffn_norm": (WIDTH,),
}


class _Torch:
    """Makes objects that pickle under torch's names."""

    def __init__(self) -> None:
        self.modules = {name: ModuleType(name) for name in ("torch", _METADATA, _FILESYSTEM)}

    def named(self, module: str, name: str, **members: Any) -> Any:
        return vars(self.modules[module]).setdefault(name, None) or self._declare(module, name, members)

    def _declare(self, module: str, name: str, members: dict[str, Any]) -> Any:
        setattr(self.modules[module], name, kind := type(name, (), {"__module__": module, **members}))
        return kind

    def new(self, name: str, module: str = _METADATA, **fields: Any) -> Any:
        made = self.named(module, name)()
        vars(made).update(fields)
        return made

    def size(self, *sizes: int) -> Any:
        made = self.named("torch", "Size", __reduce__=lambda one: (type(one), (one.sizes,)))()
        made.sizes = sizes
        return made

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        before = dict(sys.modules)
        sys.modules.update(self.modules)
        try:
            yield
        finally:
            for name in self.modules:
                sys.modules.pop(name)
            sys.modules.update(before)


def write_metadata(folder: Path, layers: int, ranks: int) -> int:
    """Returns the number of parameters. 80 layers make 70B."""
    shapes = {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in _LAYER.items()}
    shapes |= {"tok_embeddings": (WORDS, WIDTH), "norm": (WIDTH,), "output": (WORDS, WIDTH)}
    forms = "model.{}.weight", "optimizer.state.{}.weight.exp_avg", "optimizer.state.{}.weight.exp_avg_sq"
    torch, entries, storage, written = _Torch(), {}, {}, 0
    files = [f"__{rank}_0.distcp" for rank in range(ranks)]
    for form in forms:
        for name, (rows, *rest) in shapes.items():
            chunks, each = [], rows // ranks
            for rank, file in enumerate(files):
                start = rank * each, *[0] * len(rest)
                chunks.append(
                    torch.new("ChunkStorageMetadata", offsets=torch.size(*start), sizes=torch.size(each, *rest))
                )
                # Each rank has sent its own copy of the name.
                index = torch.new("MetadataIndex", fqn=form.format(name), index=rank, offset=torch.size(*start))
                storage[index] = torch.new(
                    "_StorageInfo", _FILESYSTEM, relative_path=file, offset=written, length=4 * each
                )
            written += 4 * each * (rest or [1])[0]
            properties = torch.new("TensorProperties", dtype=torch.named("torch", "float32"))
            described = {"properties": properties, "size": torch.size(rows, *rest), "chunks": chunks}
            entries[form.format(name)] = torch.new("TensorStorageMetadata", **described)
    folder.mkdir(parents=True)
    for file in files:
        (folder / file).touch()
    metadata = torch.new("Metadata", state_dict_metadata=entries, storage_data=storage)
    with torch.importable():
        (folder / ".metadata").write_bytes(pickle.dumps(metadata, 4))
    return written * ranks // 4 // len(forms)
