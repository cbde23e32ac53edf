"""Reads a pickle as data, plain or as `torch.save` packs it."""

from __future__ import annotations

import errno
import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

from bridge.errors import CutShortError, FormatError
from bridge.parsing import limits
from bridge.parsing.files import File, check_present
from bridge.parsing.inert import Slim
from bridge.parsing.pickle_machine import Machine

_LEGACY_TORCH_MAGIC = 0x1950A86A20F9469CFC6C


def load(data: bytes, limit: int, slim: Mapping[str, type[Slim]] | None = None) -> Any:
    """Takes a plain pickle, or either format of `torch.save`. `limit` caps the unpacked size."""
    is_zip = data.startswith(b"PK")
    machine = Machine(_unzipped(io.BytesIO(data), len(data), limit) if is_zip else data, slim or {})
    try:
        value = machine.run()
        if isinstance(value, int) and value == _LEGACY_TORCH_MAGIC:
            _protocol, _system, value = (machine.run() for _ in range(3))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        if data.startswith(b"\x80") and machine.stream.tell() >= len(data):
            raise CutShortError("the pickle is cut short") from None
        raise FormatError(f"not a readable pickle ({str(error)[:80]})") from None
    return value


def load_without_weights(file: File) -> Any:
    """For what `torch.save` wrote, of any size. Its tensors' numbers lie behind the pickle, and are not read."""
    limit = limits.CHECKPOINT_PICKLE_BYTES
    with file.open() as stream:
        check_present(start := stream.read(64))
        data = _unzipped(stream, file.size, limit) if start.startswith(b"PK") else start + stream.read(limit)
    return load(data, limit)


def _unzipped(packed: IO[bytes], size: int, limit: int) -> bytes:
    packed.seek(max(size - 1024, 0))
    if b"PK\x05\x06" not in packed.read(1024):
        raise CutShortError("the zip archive is cut short")
    try:
        with zipfile.ZipFile(packed) as archive:
            member = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
            if member is None:
                raise FormatError("the zip archive has no data.pkl")
            with archive.open(member) as stream:
                unpacked = stream.read(limit + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # the disk's fault, not the file's
            raise
        raise FormatError(f"damaged zip archive ({error})") from None
    limits.check(len(unpacked), limit, "unpacked size")
    return unpacked
