"""Removes secrets from a file that is sent whole, and leaves it valid in its own language."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from bridge.model.redaction import MASK, Redactor, is_secret, is_secret_name, secret_values
from bridge.model.run import Param

_SHORTEST_SECRET = 4
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?:--(?P<flag>[\w.-]{3,80})(?:["']?,?[ \t]+|=)|(?P<name>[\w.-]{3,80})\\?["']?[ \t]*[=:|][ \t]*)"""
)
_QUOTED = re.compile(r"""(\\?["'])((?:(?!\1)(?:[^\\\n]|\\.))*)\1""")
_WORD = re.compile(r"""[^\s,;&)}\]"'\\]+""")
_REST_OF_LINE = re.compile(r"[^\r\n]*[^\s|]")
_LINE_START = re.compile(r"(?:^|[\r\n])[ \t]*(?:export |- |\| ?)?\Z")
_NOT_A_SECRET = re.compile(r"(None|null|[Tt]rue|[Ff]alse|~|[|>][-+]?)(\s+#.*)?|(--|[\[{#]|\$\{).*")


def secrets_among(settings: Mapping[str, Param]) -> set[str]:
    """The secrets, line by line: a value of several lines is indented in its file, and would not be found whole."""
    lines = {line.strip() for value in secret_values(settings) for line in value.splitlines()}
    return {line for line in lines if len(line) >= _SHORTEST_SECRET}


class FileRedactor:
    def __init__(self, of_the_run: Redactor, own_secrets: Collection[str]) -> None:
        """`own_secrets` come from parsing this file. Here even a short one is removed, where it is a whole word."""
        self._run = of_the_run
        self._own = sorted(own_secrets, key=len, reverse=True)

    def text(self, text: str) -> str:
        text = self._run.without_known(text)
        for secret in self._own:
            text = re.sub(rf"(?<![\w\[]){re.escape(secret)}(?!\w)", MASK, text)
        pieces, done = [], 0
        for found in _ASSIGNMENT.finditer(text):
            name = found["flag"] or found["name"]
            if found.start() >= done and is_secret_name(name) and (span := _secret_after(name, found)):
                pieces += [text[done : span[0]], MASK]
                done = span[1]
        return "".join([*pieces, text[done:]])

    def finds_secret_in(self, data: bytes) -> bool:
        printable = b"\n".join(re.findall(rb"[\n -~\x80-\xff]{8,}", data)).decode(errors="replace")
        plain = b"\n".join(re.findall(rb"[\n -~]{8,}", data)).decode()  # far less, for the slower search by name
        return self._run.without_known(printable) != printable or self.text(plain) != plain


def _secret_after(name: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    """The start and end of the assigned value, if that is a secret."""
    text, start = assignment.string, assignment.end()
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2) if is_secret(name, quoted[2]) else None
    # Without quotes, a value that has a line to itself may hold spaces and commas.
    has_own_line = assignment["name"] and _LINE_START.search(text, max(0, assignment.start() - 80), assignment.start())
    value = (_REST_OF_LINE if has_own_line else _WORD).match(text, start + text.startswith(('"', "'"), start))
    if value is None or _NOT_A_SECRET.fullmatch(value[0]):
        return None
    number = re.fullmatch(r"(-?\d{1,9})(\.\d+)?(\s+#.*)?", value[0])
    return value.span() if is_secret(name, int(number[1]) if number else value[0]) else None
