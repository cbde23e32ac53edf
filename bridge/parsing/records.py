"""Splits a TFRecord stream into its records."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO

from google_crc32c import value as crc32c

from bridge.errors import FormatError
from bridge.parsing import limits

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_CHUNK = 4 * limits.MIB
_BATCH = 4096


def masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record_batches(stream: IO[bytes]) -> Iterator[list[bytes]]:
    """Ends quietly at a cut tail, which is normal in a live or killed run.

    At damage it yields the records before it, and then raises FormatError.
    """
    buffer, passed, needed = b"", 0, 0
    while chunk := stream.read(max(_CHUNK, needed)):
        buffer += chunk
        found: list[bytes] = []
        try:
            used, needed = _split(buffer, passed, found)
        except FormatError:
            yield found
            raise
        yield from (found[start : start + _BATCH] for start in range(0, len(found), _BATCH))
        buffer, passed = buffer[used:], passed + used


def _split(buffer: bytes, offset: int, found: list[bytes]) -> tuple[int, int]:
    """Adds the whole records to `found`. Returns the bytes used, and how many more the next record needs."""
    position, available = 0, len(buffer)
    lengths: dict[bytes, int] = {}  # few headers occur, so each is checked once
    read_checksum = _CHECKSUM.unpack_from
    while (start := position + 12) <= available:
        header = buffer[position:start]
        if (length := lengths.get(header)) is None:
            length, checksum = _HEADER.unpack(header)
            if masked_crc(header[:8]) != checksum:
                raise FormatError(f"damaged record header at byte {offset + position}")
            limits.check(length, limits.EVENT_RECORD_BYTES, "a record's size")
            lengths[header] = length
        end = start + length
        if end + 4 > available:
            return position, end + 4 - available
        data = buffer[start:end]
        if masked_crc(data) != read_checksum(buffer, end)[0]:
            raise FormatError(f"damaged record at byte {offset + position}")
        found.append(data)
        position = end + 4
    return position, 0
