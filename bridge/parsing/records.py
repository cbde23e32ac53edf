"""Splits a TFRecord stream into its records."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from google_crc32c import value as crc32c

from bridge.parsing import limits

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_LIKE_A_LENGTH = re.compile(rb"(?!\0{4})....\0{4}", re.DOTALL)


def masked_crc(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Record(NamedTuple):
    data: bytes
    start: int
    """Where the data begins in the stream."""


@dataclass
class Batch:
    """Records in two columns, which is quicker to build."""

    data: list[bytes] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)

    def records(self) -> Iterator[Record]:
        return map(Record, self.data, self.starts)


class Records:
    """Ends quietly at a cut tail, which is normal in a live or killed run. After damage, finds the next record."""

    def __init__(self) -> None:
        self._unused: list[bytes] = []
        self._offset = self._needed = 0
        self._intact = True
        self.holes: list[str] = []
        """The cause of each damaged stretch."""

    def completed_by(self, block: bytes) -> Batch:
        """The records that end in the stream's next block."""
        found, self._needed = Batch(), self._needed - len(block)
        self._unused.append(block)
        if self._needed <= 0:
            buffer = b"".join(self._unused)
            used, self._needed = self._split(buffer, found)
            self._unused, self._offset = [buffer[used:]], self._offset + used
        return found

    def rest(self) -> Batch:
        """Call it at the stream's end. Finds the whole records that a later writer appended after a cut one."""
        buffer, found, holes = b"".join(self._unused), Batch(), len(self.holes)
        self._split(buffer, found, self._skip(buffer, 0, "torn record") if len(buffer) > _HEADER.size else 0)
        if not found.data:
            del self.holes[holes:]
        return found

    def _split(self, buffer: bytes, found: Batch, position: int = 0) -> tuple[int, int]:
        """Adds the whole records to `found`. Returns the bytes used, and how many more the next record needs."""
        available = len(buffer)
        lengths: dict[bytes, int] = {}  # few headers occur, so each is checked once
        read_checksum, add_data, add_start = _CHECKSUM.unpack_from, found.data.append, found.starts.append
        while (start := position + 12) <= available:
            header = buffer[position:start]
            if (length := lengths.get(header)) is None:
                length, checksum = _HEADER.unpack(header)
                if masked_crc(header[:8]) != checksum:
                    position = self._skip(buffer, position, "damaged header of an entry")
                    continue
                if length > limits.EVENT_RECORD_BYTES:
                    position = self._skip(buffer, position, limits.past(limits.EVENT_RECORD_BYTES, "an entry's size"))
                    continue
                lengths[header] = length
            end = start + length
            if end + 4 > available:
                return position, end + 4 - available
            data = buffer[start:end]
            if masked_crc(data) != read_checksum(buffer, end)[0]:
                position = self._skip(buffer, position, "damaged record")
                continue
            add_data(data)
            add_start(self._offset + start)
            position, self._intact = end + 4, True
        return position, 0

    def _skip(self, buffer: bytes, position: int, cause: str) -> int:
        """Notes the damage at `position`, and returns where the next record may begin."""
        if self._intact:
            self.holes.append(f"{cause} at byte {self._offset + position}")
        self._intact = False
        candidate = _LIKE_A_LENGTH.search(buffer, position + 1)
        return candidate.start() if candidate else len(buffer) - _HEADER.size + 1
