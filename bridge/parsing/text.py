"""Turns bytes into text, however an editor or a shell saved them."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Never fails. A character that the end of the data cuts in two is dropped."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked(data[:64])
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    # A crash can leave a zero-filled tail, and DOS tools end a file with Ctrl-Z.
    return text.rstrip("\0\x1a").lstrip("\ufeff")


def _unmarked(start: bytes) -> str:
    """UTF-16 without a byte-order mark shows as a zero beside each ASCII character."""
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if odd > len(start) // 4 and not even:
        return "utf-16-le"
    if even > len(start) // 4 and not odd:
        return "utf-16-be"
    return "utf-8"
