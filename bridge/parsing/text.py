"""Turns bytes into text."""

import codecs
import re
from json import detect_encoding

from bridge.support.words import listed

UNDECODABLE = "\ufffd"
END_PADDING = "\0\x1a"
"""A crash can leave a zero-filled tail, and DOS tools end a file with Ctrl-Z."""


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Any other byte becomes UNDECODABLE.

    Libraries that also guess Windows-1252 take UTF-8 with one torn character for it, and so garble every line.
    """
    return data.decode(detect_encoding(data), errors="replace")


def is_binary(start: bytes) -> bool:
    """By a file's first bytes. A crash may leave zeros in a text, but no other control characters."""
    text = decode(start.lstrip(b"\0")[:1024] if start.startswith(bytes(4)) else start[:1024])
    return len(re.findall("[\1-\6\x0e-\x19\ufffd]", text)) > len(text) / 8


def decoder_for(start: bytes) -> codecs.IncrementalDecoder:
    """Like `decode`, for a text that comes in blocks. Zeros at its start come from a crash, and not from UTF-32."""
    return codecs.getincrementaldecoder(detect_encoding(start if any(start[:4]) else b""))(errors="replace")


class WholeLines:
    """Turns a file's blocks into text that ends with a line, with `\\n` for each kind of line break."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unended: list[str] = []
        self._began_with_zeros = False

    def completed_by(self, block: bytes) -> str:
        if self._decoder is None:
            self._began_with_zeros |= block.startswith(bytes(4))  # a crash can leave those
            if not (block := block.lstrip(b"\0") if self._began_with_zeros else block):
                return ""
            self._decoder = decoder_for(block)
        text = self._decoder.decode(block)
        end = max(text.rfind("\n"), text.rstrip("\r").rfind("\r")) + 1  # the next block may begin with `\n`
        if not end:
            self._unended.append(text)
            return ""
        lines, self._unended = "".join([*self._unended, text[:end]]), [text[end:]]
        return with_unix_breaks(lines)

    def rest(self) -> str:
        return with_unix_breaks("".join([*self._unended, self._decoder.decode(b"", True) if self._decoder else ""]))


def garbled_keys_warning(keys: list[str]) -> str:
    return f"left out {listed(keys)}: the name is damaged, or the file is not saved as UTF-8"


def with_unix_breaks(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
