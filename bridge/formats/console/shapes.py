"""Finds a log's rows by their shape. Lines of one shape are a table, which is judged by its first rows like any other.

`Survey` looks at each block before it is read, so that even a shape's first line is read for what it is.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zlib import crc32

from bridge.formats.console.fields import Kind, Line, LineParser, Wording, number_in
from bridge.formats.console.meanings import Expectation, Meaning, Sample, Strength, judged
from bridge.formats.tables.evidence import JUDGED_ROWS
from bridge.parsing import limits
from bridge.parsing.console_text import UNFINISHED, label_and_text

_NOT_IN_A_SKELETON = b"0.,-+e "
_HAS_A_TELLING_WORD = re.compile(rb"epoch|step|iter|episode|loss|acc").search
_SPEAKS_OF_TRAINING = re.compile(rb"train|epoch|loss|accura")
_MOST_SKELETONS, _MOST_SHAPES, _MOST_PASSED = 5000, 1000, 100_000
_MOST_ALONE, _BEGINNING = 100, 10
"""How many lines of a block that have no like are parsed, and how much of a skeleton is its beginning."""


@dataclass(eq=False)
class Shape:
    wording: Wording
    samples: list[Sample] = field(default_factory=list)
    own_meaning: Meaning | None = None
    """Whatever other shapes the log has."""
    is_a_frameworks: bool = False
    """A grammar knows it, so it is no rival of the other shapes."""
    was_offered: bool = False
    """A line of it was left to the general reader."""
    read_as: set[Meaning | None] = field(default_factory=set)
    """What it has meant while its lines were read."""


@dataclass
class _Skeleton:
    """A line's outline without its numbers. It is cheap to make, and saves parsing the lines that are no rows."""

    sampled: int = 0
    was_passed: bool = False
    """A block had its only line so far, which was not parsed."""
    shapes: set[Shape] = field(default_factory=set)
    counters: set[str] = field(default_factory=set)
    """The names of the counters that its lines have."""


class Survey:
    def __init__(self, expectation: Expectation, known_rows: Sequence[re.Pattern[str]], where: str = "") -> None:
        """`known_rows` are the patterns of the frameworks' grammars. `where` follows a line's number in a message."""
        self._known_rows, self._where = known_rows, where
        self.parser = LineParser()
        self.is_settled = False
        """It has seen the whole log, and learns no more."""
        self._expectation = expectation
        self._shapes: dict[Wording, Shape] = {}
        self._skeletons: dict[bytes, _Skeleton] = {}
        self._passed: set[int] = set()
        """The checksums of the skeletons of the lines that were not parsed."""
        self._strongest = Strength.NONE
        self._lines_seen = self._counted_lines = 0
        self._latest: dict[str, tuple[str, bytes]] = {}
        """For each counter's name, the latest line that has it, and its outline."""

    def look_at(self, lines: Sequence[str], outlines: Sequence[bytes], counts: Mapping[bytes, int]) -> set[bytes]:
        """Learns from a block. Returns the outlines of those of its lines that may be rows or headings."""
        if len(self._skeletons) > _MOST_SKELETONS or len(self._shapes) > _MOST_SHAPES:
            self._forget_the_rare()
        if len(self._passed) > _MOST_PASSED:
            self._passed.clear()
        skeletons = self._skeletons_of(counts)
        if not self.is_settled:
            is_news = not self._expectation and any(map(_SPEAKS_OF_TRAINING.search, counts))
            self._expectation = Expectation.TRAINING if is_news else self._expectation
            changed = self._sample(lines, outlines, skeletons)
            self._judge(list(self._shapes.values()) if is_news else changed)
            for shape in {shape for skeleton in skeletons.values() for shape in skeleton.shapes}:
                shape.read_as.add(_placing(self.meaning_of(shape)))
        self._lines_seen += len(lines)
        return {outline for outline, one in skeletons.items() if any(shape.own_meaning for shape in one.shapes)}

    def shape_of(self, line: Line) -> Shape | None:
        """For a line that no grammar has taken."""
        if shape := self._shapes.get(line.wording):
            shape.was_offered = True
        return shape

    def place_of(self, shape: Shape) -> str:
        return f"line {shape.samples[0].number:,}{self._where}"

    def meaning_of(self, shape: Shape) -> Meaning | None:
        """A shape that is weaker than another only adds to it. A bar repeats other rows' values, and rounds them."""
        meaning = shape.own_meaning
        if meaning is None or meaning.strength >= self._strongest or meaning.strength is Strength.NONE:
            return meaning
        if meaning.bar is not None or (meaning.strength is Strength.GUESS and meaning.step is meaning.epoch is None):
            return meaning._replace(keys=(), leads=False)
        return meaning._replace(leads=False)

    def corrections(self) -> list[tuple[Wording, Meaning]]:
        """The tables whose first lines were read before it was clear what they are. If any, the log is read again."""
        meanings = ((shape, self.meaning_of(shape)) for shape in self._shapes.values() if shape.was_offered)
        return [
            (shape.wording, meaning)
            for shape, meaning in meanings
            if meaning and meaning.strength > Strength.NONE and shape.read_as - {_placing(meaning)}
        ]

    def _skeletons_of(self, counts: Mapping[bytes, int]) -> dict[bytes, _Skeleton]:
        """For the outlines that are worth parsing: those whose like comes again, and some that are alone."""
        bare = {outline: outline.translate(None, _NOT_IN_A_SKELETON) for outline in counts if b"0" in outline}
        in_block = Counter[bytes]()
        for outline, key in bare.items():
            in_block[key] += counts[outline]
        chosen, alone = {}, []
        for outline, key in bare.items():
            if b"%|" in key and b"=" not in key and not _HAS_A_TELLING_WORD(outline):  # a bare progress bar
                continue
            skeleton = self._skeletons.get(key)
            if skeleton is None and in_block[key] == 1 and crc32(key) not in self._passed:
                alone.append(outline)
            elif len(key) <= limits.CONSOLE_LINE_CHARS:
                chosen[outline] = skeleton or self._new_skeleton(key)
        # A row with a tail of its own begins like the others. A model's generated text must not take all the time.
        beginnings = {bare[outline][:_BEGINNING] for outline in chosen}
        telling = sorted(filter(_HAS_A_TELLING_WORD, alone), key=lambda one: bare[one][:_BEGINNING] not in beginnings)
        for outline in telling[: _MOST_ALONE if len(telling) < 10 * _MOST_ALONE else _MOST_ALONE // 10]:
            chosen[outline] = self._new_skeleton(bare[outline])
        self._passed.update(crc32(bare[outline]) for outline in alone if outline not in chosen)
        return chosen

    def _new_skeleton(self, key: bytes) -> _Skeleton:
        return self._skeletons.setdefault(key, _Skeleton(was_passed=crc32(key) in self._passed))

    def _sample(
        self, lines: Sequence[str], outlines: Sequence[bytes], skeletons: Mapping[bytes, _Skeleton]
    ) -> list[Shape]:
        """Returns the shapes that have new samples."""
        if all(one.sampled >= JUDGED_ROWS for one in skeletons.values()):
            self._counted_lines += any(one.counters for one in skeletons.values())
            return []
        changed: dict[Shape, None] = {}
        for number, (text, outline) in enumerate(zip(lines, outlines, strict=True), self._lines_seen + 1):
            if (skeleton := skeletons.get(outline)) is None or text.endswith(UNFINISHED):
                continue
            if skeleton.sampled < JUDGED_ROWS:
                skeleton.sampled += 1
                if shape := self._add_sample(text, outline, number, skeleton):
                    changed[shape] = None
            if skeleton.counters:
                self._counted_lines += 1
                self._latest.update(dict.fromkeys(skeleton.counters, (text, outline)))
        return list(changed)

    def _add_sample(self, text: str, outline: bytes, number: int, skeleton: _Skeleton) -> Shape | None:
        label, text = label_and_text(text[-limits.CONSOLE_LINE_CHARS :])
        line = self.parser.parse(text.rstrip(), outline)
        counters = set() if line.wording.is_message else _counters(line).keys()
        if not counters and all(one.kind is not Kind.VALUE for one in line.wording.fields):
            skeleton.sampled = JUDGED_ROWS
            return None
        shape = self._shapes.get(line.wording) or self._shapes.setdefault(line.wording, Shape(line.wording))
        if not shape.samples:
            shape.is_a_frameworks = any(pattern.search(text) for pattern in self._known_rows)
        skeleton.shapes.add(shape)
        skeleton.counters.update(counters)
        shape.read_as.update([None] if skeleton.was_passed else ())
        if len(shape.samples) >= JUDGED_ROWS:
            return None
        others = (name for name in self._latest if name not in counters)
        around = {name: value for name in others if (value := self._value_of(name)) is not None}
        shape.samples.append(Sample(line, label, number, self._counted_lines, around))
        return shape

    def _value_of(self, counter: str) -> float | None:
        text, outline = self._latest[counter]
        text = label_and_text(text[-limits.CONSOLE_LINE_CHARS :])[1]
        return _counters(self.parser.parse(text.rstrip(), outline)).get(counter)

    def _judge(self, shapes: list[Shape]) -> None:
        for shape in shapes:
            shape.own_meaning = judged(shape.wording, shape.samples, self._expectation)
        if shapes:
            meanings = filter(None, (one.own_meaning for one in self._shapes.values() if not one.is_a_frameworks))
            self._strongest = max((meaning.strength for meaning in meanings), default=Strength.NONE)

    def _forget_the_rare(self) -> None:
        """Keeps memory flat in a log of which no two lines are alike."""
        tables = [one for one in self._shapes.values() if len(one.samples) > 1 and one.own_meaning]
        self._shapes = {shape.wording: shape for shape in tables[: _MOST_SHAPES // 2]}
        kept = set(self._shapes.values())
        self._skeletons = {key: one for key, one in self._skeletons.items() if one.shapes & kept}
        if len(self._skeletons) > _MOST_SKELETONS // 2:
            self._skeletons.clear()


def _counters(line: Line) -> dict[str, float]:
    """By `Field.counter`. Of two with one name, the first."""
    pairs = zip(line.wording.fields[::-1], line.values[::-1], strict=True)
    return {one.counter: number_in(value) for one, value in pairs if one.counter}


def _placing(meaning: Meaning | None) -> Meaning | None:
    """What of a meaning decides which points a line gives."""
    return meaning._replace(strength=Strength.NONE, leads=False) if meaning and meaning.keys else None
