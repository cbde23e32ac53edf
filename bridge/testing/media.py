"""Writes TensorBoard's records byte by byte, so that a contract test needs no TensorBoard."""

from __future__ import annotations

import random
import struct
import zlib

from bridge.parsing.records import masked_crc

# Field numbers of TensorBoard's `Summary.Value`.
_TAG, _IMAGE, _HISTOGRAM, _TENSOR, _METADATA = 1, 4, 5, 8, 9


def png(seed: int, side: int = 4) -> bytes:
    """A square of noise, so it takes about three bytes for each pixel."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    pixels = zlib.compress(b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side)), 1)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def image(tag: str, step: int, time: float, content: bytes) -> bytes:
    encoded_image = _field(4, content)
    return _record(tag, step, time, _field(_IMAGE, encoded_image))


def text(tag: str, step: int, time: float, content: str) -> bytes:
    string_value, plugin = _field(8, content.encode()), _field(1, _field(1, b"text"))
    return _record(tag, step, time, _field(_TENSOR, string_value) + _field(_METADATA, plugin))


def histogram(tag: str, step: int, time: float) -> bytes:
    """One bin that holds `step` values between 0 and 1."""
    extremes = struct.pack("<BdBd", 0x09, 0, 0x11, 1)
    edges, counts = _field(6, struct.pack("<d", 1)), _field(7, struct.pack("<d", step))
    return _record(tag, step, time, _field(_HISTOGRAM, extremes + edges + counts))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _record(tag: str, step: int, time: float, value: bytes) -> bytes:
    time_and_step = struct.pack("<BdB", 0x09, time, 0x10) + _varint(step)
    summary = _field(1, _field(_TAG, tag.encode()) + value)
    event = time_and_step + _field(5, summary)
    length = struct.pack("<Q", len(event))
    return length + struct.pack("<I", masked_crc(length)) + event + struct.pack("<I", masked_crc(event))
