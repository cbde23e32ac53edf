"""Fits keys and values to a tracker, the same way on every sync."""

from __future__ import annotations

import hashlib
import posixpath
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any

from bridge.model import Param
from bridge.model.settings import canonical, param_text
from bridge.sinks.base import Limits

_AFFIX_CHARS = 35  # for a suffix, and for the prefix of the tag that records the name
_SUFFIXED = re.compile(r"_[0-9a-f]{6}$")
_ORIGINAL_CHARS = 1000
_AS = " as "
_UNSAFE_IN_A_PATH = re.compile(r"[^\w .,=@()\[\]-]|\.\.|^[. ]?$")
_PART_BYTES = 140
_CUT = re.compile(r"\.\.\. \[cut, sha256 ([0-9a-f]{8})\]$")


def _sha(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]


def cut(value: Param, limit: int | None) -> Param:
    text = param_text(value)
    if limit is None or len(text) <= limit:
        return value
    mark = f"... [cut, sha256 {_sha(text, 8)}]"
    return text[: limit - len(mark)] + mark


def is_stored(value: Param, stored: Any) -> bool:
    """Whether the tracker's value is this one, at whatever length it was cut."""
    mark = _CUT.search(stored[-40:]) if isinstance(stored, str) else None
    return bool(mark and mark[1] == _sha(param_text(value), 8)) or canonical(value) == canonical(stored)


def folded(name: str) -> str:
    """As MySQL and SQL Server compare text: without case, accents and spaces at the end."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).rstrip(" ")


def safe_path(path: str) -> str:
    """A path that every file system and URL can hold, and that leads nowhere else. Two paths never become one."""
    parts = (
        _UNSAFE_IN_A_PATH.sub("_", part).encode()[:_PART_BYTES].decode(errors="ignore") for part in path.split("/")
    )
    stem, suffix = posixpath.splitext(safe := "/".join(parts))
    return path if safe == path else f"{stem}_{_sha(path, 6)}{suffix}"


class Names:
    """The tracker's name for each key. Two keys never merge, and a name once sent stays."""

    def __init__(
        self,
        wanted: Mapping[str, str],
        legal: Callable[[str], str],
        limits: Limits,
        tag_prefix: str,
        tags: Mapping[str, Any],
        taken: Collection[str] = (),
        reserved: Collection[str] = (),
        chosen: Collection[str] = (),
    ) -> None:
        """`wanted` maps each key to its preferred name; of two that prefer one name, the first gets it.

        `tags` record earlier renames, `taken` names are in use on the tracker, and `reserved` ones are for no key.
        For the `chosen` keys the user has chosen the name. It is recorded, and never one that holds other values.
        """
        label = {key: f"{key}{_AS}{name}" if key in chosen else key for key, name in wanted.items()}
        recorded = {str(value): key[len(tag_prefix) :] for key, value in tags.items() if key.startswith(tag_prefix)}
        self._recorded = recorded
        by_suffix = {name[-6:]: name for name in taken if _SUFFIXED.search(name)}
        self._fold = folded if limits.ignores_case else str
        self._used: set[str] = set()
        self._clashing = set(map(self._fold, taken))
        for name in (*recorded.values(), *reserved):
            self._use(name)

        self.of: dict[str, str] = {}
        for key, name in wanted.items():
            if recorded and (sent := recorded.get(cut(label[key], _ORIGINAL_CHARS))):
                self.of[key] = sent
            elif by_suffix and (sent := by_suffix.get(_sha(label[key], 6))):
                self.of[key] = self._use(sent)
            elif (
                key not in chosen
                and name not in self._used
                and legal(name) == name
                and (name in taken or self._is_free(name))
            ):
                self.of[key] = self._use(name)

        # Where tags are scarce, a name goes unrecorded, and is known again by its suffix.
        room = limits.most_tags // 10 - len(recorded) if limits.most_tags else len(wanted)
        self.new_tags: dict[str, str] = {}
        for number, key in enumerate(sorted(wanted.keys() - self.of.keys())):
            name = legal(legal(wanted[key])[: limits.key_chars - _AFFIX_CHARS])
            is_plain = number < room and self._is_free(name)
            self.of[key] = self._use(name if is_plain else f"{name}_{_sha(label[key], 6)}")
            if number < room:
                self.new_tags[tag_prefix + self.of[key]] = cut(label[key], _ORIGINAL_CHARS)
        self.renamed = {key: name for key, name in self.of.items() if name != wanted[key]}

    def ever_given(self, key: str, unchosen: str) -> list[str]:
        """The names that the key may have had under other options. `unchosen` is its name without any."""
        recorded = [name for label, name in self._recorded.items() if key in (label, label.rpartition(_AS)[0])]
        return recorded if unchosen in self._recorded.values() else [*recorded, unchosen]

    def _is_free(self, name: str) -> bool:
        return self._fold(name) not in self._clashing

    def _use(self, name: str) -> str:
        self._used.add(name)
        self._clashing.add(self._fold(name))
        return name
