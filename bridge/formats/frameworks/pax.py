"""Pax: each checkpoint's `metadata/metadata`, which has the shapes of its arrays, and `summaries/`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bridge.formats.checkpoints.arrays import dtype_name, shape_of, sized_array
from bridge.formats.framework import Document, EventFiles, Framework
from bridge.model import Array, Facts, Sharding
from bridge.parsing import limits
from bridge.parsing.files import File
from bridge.parsing.inert import fields_of

_LEAF = "_array_metadata_tag"


def is_beside_state(file: File) -> bool:
    """Where Pax has the file. Orbax keeps others under that name."""
    return file.path.endswith("/metadata/metadata") and "state" in file.folder.parent.names


def wrote(document: Any) -> bool:
    return (
        isinstance(document, dict) and "version" in document and document.keys() <= {"version", "train_state_metadata"}
    )


def read_metadata(document: Document) -> Facts:
    arrays = list(_arrays(document.get("train_state_metadata"), ()))
    return Facts(
        format="pax", item="state", sharding=Sharding(arrays=arrays) if arrays else None, makes_run=bool(arrays)
    )


def _arrays(tree: Any, path: tuple[str, ...]) -> Iterator[Array]:
    limits.check(len(path), limits.NESTING, "nesting")
    if isinstance(tree, dict) and _LEAF in tree:
        if not tree.get("is_optax_masked_node"):
            shape, dtype = shape_of(tree.get("unpadded_shape")), dtype_name(str(tree.get("dtype")))
            yield sized_array(".".join(path), shape, dtype)
        return
    for key, child in enumerate(tree) if isinstance(tree, list) else fields_of(tree).items():
        yield from _arrays(child, (*path, str(key)))


FRAMEWORK = Framework(
    events=EventFiles(
        is_part=lambda folder: folder.parent.name == "summaries" and folder.name.startswith("decode_test_")
    ),
)
