"""Cuts a `.wandb` file into records. After a header of its own, it has LevelDB's log format, with plain CRC-32."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from bridge.errors import FormatError
from bridge.parsing import limits
from bridge.parsing.files import check_present

HEADER = b":W&B\xe1\xbe\x00"
BLOCK_BYTES = 32_768
_HEAD = struct.Struct("<IHB")
_GAP, _WHOLE, _FIRST, _MIDDLE, _LAST = 0, 1, 2, 3, 4
_CHECKSUM_SEEDS = [zlib.crc32(bytes([kind])) for kind in range(256)]


class Records:
    """A writer that is killed, or still at work, leaves a cut record at the end. That is no damage."""

    def __init__(self) -> None:
        self._offset = 0
        self._pieces: list[bytes] = []
        self._size = 0
        self.damaged: list[int] = []
        """Where the rest of a block was given up, in bytes."""

    def completed_by(self, data: bytes) -> Iterator[bytes]:
        """The records that end in the file's next bytes. Those are whole blocks, but for the last."""
        if not self._offset:
            _check_header(data)
        for at in range(0, len(data), BLOCK_BYTES):
            for kind, fragment in self._fragments(self._offset + at, data[at : at + BLOCK_BYTES]):
                if kind == _WHOLE:
                    self._pieces = []
                    yield fragment
                elif kind == _FIRST:
                    self._pieces, self._size = [fragment], len(fragment)
                elif self._pieces and kind in (_MIDDLE, _LAST):
                    self._pieces.append(fragment)
                    self._size += len(fragment)
                    limits.check(self._size, limits.EVENT_RECORD_BYTES, "an entry's size")
                    if kind == _LAST:
                        yield b"".join(self._pieces)
                        self._pieces = []
                else:
                    self._pieces = []
        self._offset += len(data)

    def _fragments(self, start: int, block: bytes) -> Iterator[tuple[int, bytes]]:
        """Each fragment with its kind. A gap stands for the rest of a block that is cut or damaged."""
        at, end = 0 if start else len(HEADER), len(block)
        while at + _HEAD.size <= end:
            checksum, length, kind = _HEAD.unpack_from(block, at)
            data = block[at + _HEAD.size : at + _HEAD.size + length]
            if not _WHOLE <= kind <= _LAST or zlib.crc32(data, _CHECKSUM_SEEDS[kind]) != checksum:
                is_cut = end < at + _HEAD.size + length <= BLOCK_BYTES
                if not is_cut and any(block[at:]):  # a crash can leave zeros
                    self.damaged.append(start + at)
                yield _GAP, b""
                break
            yield kind, data
            at += _HEAD.size + length


def _check_header(start: bytes) -> None:
    check_present(start)
    if not HEADER.startswith(start[: len(HEADER) - 1]):
        raise FormatError("it does not begin like a W&B log")
    if not HEADER.startswith(start[: len(HEADER)]):
        raise FormatError(f"its layout is version {start[len(HEADER) - 1]}, and runbridge knows 0; upgrade runbridge")
