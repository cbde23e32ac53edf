"""Takes off what may hide a secret from a search: colour codes, zero bytes and escapes."""

from __future__ import annotations

import html
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from urllib.parse import unquote

# Each alternative begins with a plain character, which lets a search skip ahead.
_COLOUR = r"(?:\[[\d;?]{0,40}[A-Za-z]|\([A-B0]|\]8;;\x1b\\)"
_INVISIBLE = re.compile(rf"\x1b{_COLOUR}|\\\\{{0,7}}(?:u001[bB]|x1[bB]|033|e){_COLOUR}|\0\0*")
# Beyond ASCII, only the lines of a table matter.
_ESCAPE = re.compile(
    r"\\\\{0,7}(?:(?P<escaped>[nrt\"'/])|(?:u00|x)(?P<coded>[0-7][0-9a-fA-F])|u(?P<drawn>25[0-7][0-9a-fA-F]))"
    r"|%(?P<quoted>(?:25)?[0-7][0-9a-fA-F]|E2%9[45]%[89AB][0-9A-F])"
    r"|&(?P<entity>quot|apos|amp|lt|gt|#\d{2,3}|#x[0-9a-fA-F]{2});"
)
_EITHER = re.compile(f"{_INVISIBLE.pattern}|{_ESCAPE.pattern}")
_MARKS = "\x1b\0\\%&"
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass
class View:
    """A text, with the way back from its positions to those of the original."""

    text: str
    starts: list[int] = field(default_factory=list)
    """Where each replacement begins in `text`."""
    replaced: list[tuple[int, int, int]] = field(default_factory=list)
    """For each, its length, and the start and end of what it stands for."""

    def in_original(self, start: int, end: int) -> tuple[int, int]:
        return self._character(start)[0], self._character(end - 1)[1]

    def _character(self, at: int) -> tuple[int, int]:
        if (last := bisect_right(self.starts, at) - 1) < 0:
            return at, at + 1
        length, start, end = self.replaced[last]
        behind = at - self.starts[last] - length
        return (start, end) if behind < 0 else (end + behind, end + behind + 1)


def views_of(text: str) -> list[View]:
    """The text with its escapes, since a password may hold a `%`, and then without them, if it has any."""
    if not any(mark in text for mark in _MARKS):
        return [View(text)]
    visible, plain = _without(_INVISIBLE, text), _without(_EITHER, text)
    return [visible] if plain.text == visible.text else [visible, plain]


def _without(wrapping: re.Pattern[str], text: str) -> View:
    view, shortened_by = View(""), 0

    def unwrapped(found: re.Match[str]) -> str:
        nonlocal shortened_by
        meaning = _meaning(found.lastgroup, found[found.lastgroup or 0])
        view.starts.append(found.start() - shortened_by)
        view.replaced.append((len(meaning), found.start(), found.end()))
        shortened_by += len(found[0]) - len(meaning)
        return meaning

    view.text = wrapping.sub(unwrapped, text)
    return view


def _meaning(kind: str | None, text: str) -> str:
    match kind:
        case "escaped":
            return _ESCAPED.get(text, text)
        case "coded" | "drawn":
            return chr(int(text, 16))
        case "quoted":
            return unquote(unquote(f"%{text}"))
        case "entity":
            return html.unescape(f"&{text};")
    return ""
