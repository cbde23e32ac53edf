"""Reads small values, such as an array's header, from the store of an Orbax item: plain files, or OCDBT."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from bridge.errors import FormatError
from bridge.parsing import limits
from bridge.parsing.files import Folder, filesystem, is_url

_MANIFEST, _INDEX_FOLDER = "manifest.ocdbt", "d"


def read(item: Folder, keys: list[str]) -> list[bytes | None]:
    """None for a key that the store lacks."""
    if _MANIFEST not in item.names:
        return [_plain_file(item, key) for key in keys]
    by_process = any(name.startswith("ocdbt.") for name in item.names)
    # Without a folder for each process, the index lies among the weights, and a bucket's are not fetched.
    has_index = by_process or (_INDEX_FOLDER in item.names and not is_url(item.path))
    return _from_ocdbt(item, keys) if has_index else [None] * len(keys)


def _plain_file(item: Folder, key: str) -> bytes | None:
    name = key.rpartition("/")[0]
    if "/" in name or name.startswith(".") or len(name) > 255:
        return None
    try:
        return item.file(key).read()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _from_ocdbt(item: Folder, keys: list[str]) -> list[bytes | None]:
    try:
        import tensorstore
    except ImportError:
        raise FormatError("they are in an OCDBT store; install runbridge[orbax] to read it") from None
    try:
        context = tensorstore.Context()
        base = {"driver": "file", "path": f"{item.path}/"}
        if is_url(item.path):
            base = {"driver": "memory"}
            _copy_index(item, tensorstore.KvStore.open(base, context=context).result())
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}, context=context).result()
        return [read.result().value for read in [store.read(key) for key in keys]]
    except ValueError as error:
        cause = f"its OCDBT store cannot be read ({str(error).partition(' [')[0][:160]})"
        raise (OSError if re.search("os_error_code='(?!2')", str(error)) else FormatError)(cause) from None


def _copy_index(item: Folder, memory: Any) -> None:
    """tensorstore would reach a bucket with its own credentials and endpoints. The index holds the small values."""
    system, inner = filesystem(item.path)
    listed = system.find(f"{inner}/{_INDEX_FOLDER}", detail=True)
    limits.check(sum(file["size"] for file in listed.values()), limits.SETTINGS_BYTES, "a remote index's size")
    for name in (_MANIFEST, *(f"{_INDEX_FOLDER}/{posixpath.basename(path)}" for path in listed)):
        memory.write(name, system.cat_file(f"{inner}/{name}")).result()
