"""Writes TensorBoard's records by hand, so that a contract test needs no TensorBoard."""

from __future__ import annotations

import random
import struct
import zlib

from bridge.parsing.records import masked_crc


def png(seed: int, side: int = 4) -> bytes:
    """Of noise, so it takes about three bytes for each pixel."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    pixels = zlib.compress(b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side)), 1)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def image(tag: str, step: int, time: float, content: bytes) -> bytes:
    return _record(tag, step, time, _field(4, _field(4, content)))


def text(tag: str, step: int, time: float, content: str) -> bytes:
    return _record(tag, step, time, _field(8, _field(8, content.encode())) + _field(9, _field(1, _field(1, b"text"))))


def histogram(tag: str, step: int, time: float) -> bytes:
    """Of `step` values between 0 and 1."""
    extremes = struct.pack("<BdBd", 0x09, 0, 0x11, 1)
    return _record(
        tag, step, time, _field(5, extremes + _field(6, struct.pack("<d", 1)) + _field(7, struct.pack("<d", step)))
    )


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _record(tag: str, step: int, time: float, value: bytes) -> bytes:
    event = (
        struct.pack("<BdB", 0x09, time, 0x10) + _varint(step) + _field(5, _field(1, _field(1, tag.encode()) + value))
    )
    length = struct.pack("<Q", len(event))
    return length + struct.pack("<I", masked_crc(length)) + event + struct.pack("<I", masked_crc(event))
