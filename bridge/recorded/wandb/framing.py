"""Cuts a `.wandb` file into records. After a header of its own, it has LevelDB's log format, with plain CRC-32."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from bridge.errors import FormatError
from bridge.parsing import limits
from bridge.parsing.files import File, check_present

HEADER = b":W&B\xe1\xbe\x00"
BLOCK_BYTES = 32_768
_BLOCKS_AT_ONCE = 32
_HEAD = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_CHECKSUM_SEEDS = [zlib.crc32(bytes([kind])) for kind in range(256)]


class Records:
    """A writer that is killed, or still at work, leaves a cut record at the end. That is no damage."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.damaged: list[int] = []
        """Where the rest of a block was given up, in bytes."""

    def __iter__(self) -> Iterator[bytes]:
        pieces: list[bytes] = []
        size = 0
        for kind, data in self._fragments():
            if kind == _WHOLE:
                pieces = []
                yield data
            elif kind == _FIRST:
                pieces, size = [data], len(data)
            elif pieces and kind in (_MIDDLE, _LAST):
                pieces.append(data)
                limits.check(size := size + len(data), limits.EVENT_RECORD_BYTES, "a record's size")
                if kind == _LAST:
                    yield b"".join(pieces)
                    pieces = []
            else:
                pieces = []

    def _fragments(self) -> Iterator[tuple[int, bytes]]:
        """A fragment of kind 0 stands for a gap."""
        for start, block in self._blocks():
            at, end = 0 if start else len(HEADER), len(block)
            while at + _HEAD.size <= end:
                checksum, length, kind = _HEAD.unpack_from(block, at)
                data = block[at + _HEAD.size : at + _HEAD.size + length]
                if not _WHOLE <= kind <= _LAST or zlib.crc32(data, _CHECKSUM_SEEDS[kind]) != checksum:
                    is_cut = end < at + _HEAD.size + length <= BLOCK_BYTES
                    if not is_cut and any(block[at:]):  # a crash can leave zeros
                        self.damaged.append(start + at)
                    yield 0, b""
                    break
                yield kind, data
                at += _HEAD.size + length

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        # As far as the walk saw it, so that the same stamp gives the same reading.
        done, size = 0, self._file.size
        with self._file.open() as stream:
            while done < size and (data := stream.read(min(_BLOCKS_AT_ONCE * BLOCK_BYTES, size - done))):
                if not done:
                    _check_header(data)
                for at in range(0, len(data), BLOCK_BYTES):
                    yield done + at, data[at : at + BLOCK_BYTES]
                done += len(data)


def _check_header(start: bytes) -> None:
    check_present(start)
    if not HEADER.startswith(start[: len(HEADER) - 1]):
        raise FormatError("it does not begin like a W&B log")
    if not HEADER.startswith(start[: len(HEADER)]):
        raise FormatError(f"its layout is version {start[len(HEADER) - 1]}, and runbridge knows 0; upgrade runbridge")
