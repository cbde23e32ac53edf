"""Finds in a text the values that stand under a secret's name: after it, in a list below it, or in its column."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from bridge.model.redaction.judging import NAME_CUE, Certainty, Kind, certainty_of, is_random, kind_of
from bridge.model.redaction.shapes import Finding

_LONGEST_NAME, _LONGEST_LINE, _MOST_LINES_BELOW, _MOST_COLUMNS = 80, 4000, 80, 8
_NAME_CHARS = string.ascii_letters + string.digits + "_.-"
_REST_OF_NAME = re.compile(r"(?:[\w-]|\.(?!\.)){0,80}", re.ASCII)

_CLOSED = r"""[*`"'\]]{0,3}"""
_BARS = "|│┃║"
# `name = X`, `name: str = X`, `env["name"] = X`, `**name:** X`, `name ..... X`, `{name: N, value: X}` and `<name>X`.
_ASSIGNS = re.compile(
    rf"""{_CLOSED}(?:,?\s{{1,40}}|,)["']?value["']?[ \t]*[:=][ \t]*"""
    rf"|{_CLOSED}[ \t]*(?::[ \t]*[\w\[\]| ]{{1,30}} = |:=|=>|=(?!=)|:(?![:/])\*{{0,2}})[ \t]*"
    r"(?:(?:!!|&)\w{1,20} )?"  # YAML's tag or anchor
    r"| ?\.{3,200} ?|>(?=[^<>\s]+</)"
)
_FOLLOWS_A_FLAG = re.compile(r"""["']?(?:,\s{0,40}|[ \t]+(?:\\\n[ \t]*)?|\r?\n[ \t]*- )""")
_NEXT_CELL = re.compile(rf"{_CLOSED}[ \t]*[{_BARS}][ \t]*")
# `token is X`, `key for bob: X`, `wandb login --relogin X` and `("name", "X")`.
_MENTIONS = re.compile(
    r"(?: [\w.]{1,30}){1,4}: | \(|"
    rf"{_CLOSED}(?:[,;][ \t]*|[ \t]+)(?:(?:is|was|set|to|->|-[\w-]+(?:=\S+)?)[:\"',]{{0,2}}[ \t]+){{0,3}}"
)

_IN_A_WORD = r"""[^\x00-\x20,;&(){}\[\]<>"'`|\\]"""
_VALUE = re.compile(
    r"""(?P<call>[\w.]{1,40}\((?=["']))?(?:[bru]?(?P<quote>["'`])(?![)\],:;}\s]|\.format|%[ (]))?"""
    r"(?:(?:Bearer|Basic|Token) )?"
    r"(?P<value>(?(quote)(?:(?!(?P=quote))[^\\\n]|\\.){1,4000}"
    rf"""|{_IN_A_WORD}{{1,4000}}(?:\\(?![nrt"'ux0\\]){_IN_A_WORD}{{0,200}}){{0,8}}))"""
)
_UP_TO_A_SPACE = re.compile(r"""[^\x00-\x20"'\\]{0,200}[^\x00-\x20"'\\,;)}\]]""")
_REST_OF_LINE = re.compile(r"[^\x00-\x1f=:|\\\"']{0,200}?[^\x00-\x20=:|\\\"'](?=[ \t]*(?: #.*)?(?:[\r\n]|\Z))")
_STARTS_A_LINE = re.compile(r"[ \t]*(?:export |- )?")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
_IN_BRACKETS = re.compile(r"[\[({]([^\[\](){}]{0,4000})")
_ITEM = re.compile(r"""(?:\A|(?<=[,:]))\s*(?=\S)""")
_LINE_BELOW = re.compile(r"""[ \t]*(?:[|>]-?)?\r?\n(?P<indent>[ \t]*)(?:(?P<item>- |value: )|[\w.-]+: |(?=[\w"']))""")
_HEADING = re.compile(r"""\s*["*`]*[^\W\d][\w ./()%@-]{0,80}["*`]*\s*|\s*""")
_RULE = re.compile(r"[-=:+| \u2500-\u257f]+")


def by_name(text: str) -> Iterator[Finding]:
    lowered = text.lower()
    if len(lowered) != len(text):  # `İ` becomes two characters
        lowered = text.replace("İ", "I").lower()
    at = 0
    while cue := NAME_CUE.search(lowered, at):
        before = text[max(cue.start() - _LONGEST_NAME, 0) : cue.start()]
        start = cue.start() - (len(before) - len(before.rstrip(_NAME_CHARS)))
        at = _REST_OF_NAME.match(text, cue.end()).end()  # type: ignore[union-attr]
        start += start < cue.start() and text.startswith(("\\n", "\\r", "\\t"), max(start - 1, 0))
        name = text[start:at].rstrip(".")
        if (kind := kind_of(name)) and len(name) < _LONGEST_NAME and not is_random(name):
            mention = _Mention(text, start, name, kind)
            for finding in (one for one in mention.values() if one.certainty):
                yield finding
                at = finding.end if finding.start - at <= 2 else at  # a name within a secret needs no look
            yield from (one for one in mention.column() if one.certainty)


class _Mention:
    """One place at which a secret's name stands."""

    def __init__(self, text: str, start: int, name: str, kind: Kind) -> None:
        self.text, self.start, self.end, self.name, self.kind = text, start, start + len(name), name, kind
        earliest = max(start - _LONGEST_LINE, 0)
        self.line_start = max(text.rfind("\n", earliest, start) + 1, earliest)
        self.before = text[self.line_start : start]

    def values(self) -> Iterator[Finding]:
        text, end = self.text, self.end
        if link := _ASSIGNS.match(text, end) or (self.name.startswith("-") and _FOLLOWS_A_FLAG.match(text, end)):
            yield from self._assigned(link)
        elif link := _NEXT_CELL.match(text, end):
            is_a_pair = (
                not self.before.strip(f"{_BARS} *`") and sum(map(self._rest_of_line(link.end()).count, _BARS)) < 2
            )
            yield from self._one(link.end(), link[0] if is_a_pair else None)
        elif link := _MENTIONS.match(text, end):
            yield from self._one(link.end(), None)

    def _rest_of_line(self, at: int) -> str:
        return self.text[at : at + _LONGEST_LINE].partition("\n")[0]

    def _assigned(self, link: re.Match[str]) -> Iterator[Finding]:
        if brackets := _IN_BRACKETS.match(self.text, link.end()):
            is_a_list = not brackets[0].startswith("{") and brackets[1].lstrip().startswith(("'", '"'))
            for item in _ITEM.finditer(brackets[1]):
                yield from self._one(brackets.start(1) + item.end(), "," if is_a_list else None)
        elif _LINE_BELOW.match(self.text, link.end()):
            yield from self._lines_below(link.end())
        else:
            yield from self._one(link.end(), link[0])

    def _lines_below(self, at: int) -> Iterator[Finding]:
        """The items of a list or a section, as YAML has them."""
        depth = len(self.before) - len(self.before.lstrip(" \t-"))
        for _ in range(_MOST_LINES_BELOW):
            line = _LINE_BELOW.match(self.text, at)
            if not line or len(line["indent"]) < depth + (line["item"] != "- "):
                return
            yield from self._one(line.end(), ": " if line["item"] else None)
            at = line.end() + len(self._rest_of_line(line.end()).rstrip("\r"))

    def _one(self, at: int, link: str | None) -> Iterator[Finding]:
        """`link` is what assigns the value to the name. Without one, the value merely stands near it."""
        if not (found := _VALUE.match(self.text, at)):
            return
        start, end = found.span("value")
        if link is None or found["call"]:
            value = found["value"] if found["quote"] else found["value"].rstrip(".:")
            is_named_well = (
                bool(re.search("[a-z][A-Z]|[_-]|^password$", self.name)) and not found["call"] and not found["quote"]
            )
            yield Finding(start, start + len(value), self._by_looks(value, is_named_well))
        elif found["quote"]:
            yield Finding(start, end, certainty_of(self.kind, found["value"]))
        else:
            yield self._unquoted(start, end, link)

    def _by_looks(self, value: str, is_named_well: bool) -> Certainty:
        is_mixed = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^\s_=.]{6,}", value)
        return certainty_of(self.kind if is_named_well and is_mixed and self.kind > Kind.TOKEN else Kind.KEY, value)

    def _unquoted(self, start: int, end: int, link: str) -> Finding:
        """Without quotes it may also be code or prose, and a password may go on beyond a comma or a space."""
        text, value = self.text, self.text[start:end]
        after = text[end : end + 3]
        is_a_command = (self.name.startswith("-") and "," not in link) or (link == "=" and self.name.isupper())
        is_a_name = bool(_IDENTIFIER.fullmatch(value.rstrip(":")))
        is_an_attribute = is_a_name and "." in value and not is_a_command and not re.search(r"\d", value)
        if is_random(value) and not (is_an_attribute or after.startswith("(")):
            return Finding(start, self._whole_end(start, end, link), certainty_of(self.kind, value))
        is_code = is_an_attribute or (is_a_name and (after.startswith(("(", "[")) or (kind_of(value) and "_" in value)))
        is_prose = self.kind < Kind.PASSWORD and ":" in link and value.isalpha() and re.match(" [a-z]{2}", after)
        if is_code or is_prose or (value.startswith(("#", "$")) and not re.search(r"\d", value)):
            return Finding(start, end, Certainty.NO)
        may_be_code = not is_a_command and (
            not re.search(r"[A-Za-z]", value)
            or (is_a_name and (" = " in link or after.startswith((",", ")")) or not re.search(r"\d", value)))
        )
        if may_be_code and is_a_name and self.kind <= Kind.TOKEN:
            return Finding(start, end, Certainty.NO)
        end = self._whole_end(start, end, link)
        certainty = certainty_of(self.kind, text[start:end])
        return Finding(start, end, min(certainty, Certainty.MAYBE) if may_be_code else certainty)

    def _whole_end(self, start: int, end: int, link: str) -> int:
        has_own_line = _STARTS_A_LINE.fullmatch(self.before) and not self.name.startswith("-")
        if self.kind is not Kind.PASSWORD or link == ">" or self.before.endswith(("?", "&")):
            return end
        longer = (has_own_line and " " in link and _REST_OF_LINE.match(self.text, start)) or _UP_TO_A_SPACE.match(
            self.text, start
        )
        has_another_setting = longer and re.search(r"[,;&][\w.+-]+=", longer[0])
        return max(longer.end(), end) if longer and not has_another_setting else end

    def column(self) -> Iterator[Finding]:
        """Where the name heads a column, the cells below it."""
        around = self.before.rstrip(' "*`')[-1:] + self.text[self.end : self.end + 80].lstrip(' "*`')[:1]
        delimiter = next((one for one in around if one in f",;\t{_BARS}"), None)
        if delimiter is None or (self.before.startswith(" ") and delimiter not in _BARS):
            return
        header = self._rest_of_line(self.line_start)
        if len(header) == _LONGEST_LINE or len(NAME_CUE.findall(self.before.lower())) > _MOST_COLUMNS:
            return
        cell = re.compile(rf"""(?:"[^"]*"|[^{_BARS if delimiter in _BARS else delimiter}])*""")
        headings = _cells(header, cell)
        inner = headings[1:-1] if delimiter in _BARS else headings  # a logger may print something before each line
        if len(headings) < 2 or not all(_HEADING.fullmatch(heading[0]) for heading in inner):
            return
        above = self.text[max(self.line_start - _LONGEST_LINE, 0) : max(self.line_start - 1, 0)].rpartition("\n")[2]
        if len(_cells(above, cell)) == len(headings):  # it is a row of data
            return
        number = sum(heading.end() < self.start - self.line_start for heading in headings)
        at = self.line_start + len(header) + 1
        while line := self._rest_of_line(at):
            if len(cells := _cells(line, cell)) == len(headings):
                value = cells[number][0].strip(' \r"*`')
                start = at + cells[number].start() + cells[number][0].index(value)
                is_a_file_of_columns = self.line_start == 0 and delimiter not in _BARS
                certainty = certainty_of(self.kind, value) if is_a_file_of_columns else self._by_looks(value, True)
                yield Finding(start, start + len(value), certainty)
            elif not _RULE.fullmatch(line.strip()):
                return
            at += len(line) + 1


def _cells(line: str, cell: re.Pattern[str]) -> list[re.Match[str]]:
    found, at = [], 0
    while at <= len(line) and (one := cell.match(line, at)):
        found.append(one)
        at = one.end() + 1
    return found
