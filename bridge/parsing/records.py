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


def masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def records(stream: IO[bytes]) -> Iterator[bytes]:
    """Ends quietly at a cut tail, which is normal in a live or killed run. Raises FormatError at damage."""
    buffer, position, passed = b"", 0, 0
    checked: dict[int, int] = {}  # few lengths occur, so each one's checksum is worked out once
    needed = _HEADER.size
    while chunk := stream.read(max(_CHUNK, needed)):
        passed += position
        buffer, position = buffer[position:] + chunk, 0
        available = len(buffer)
        while position + _HEADER.size <= available:
            length, checksum = _HEADER.unpack_from(buffer, position)
            if checked.get(length) != checksum:
                if masked_crc(buffer[position : position + 8]) != checksum:
                    raise FormatError(f"damaged record header at byte {passed + position}")
                limits.check(length, limits.EVENT_RECORD_BYTES, "a record's size")
                checked[length] = checksum
            end = position + _HEADER.size + length
            if end + _CHECKSUM.size > available:
                needed = end + _CHECKSUM.size - available
                break
            data = buffer[position + _HEADER.size : end]
            if masked_crc(data) != _CHECKSUM.unpack_from(buffer, end)[0]:
                raise FormatError(f"damaged record at byte {passed + position}")
            position = end + _CHECKSUM.size
            yield data
