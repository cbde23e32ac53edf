"""Judges the first lines of one shape: which number counts, which are values, and whether they are a training's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from itertools import groupby, pairwise
from typing import NamedTuple

from bridge.formats.console.fields import (
    EPOCH,
    MULTIPLES,
    NAME_ENDS,
    VERB,
    Field,
    Kind,
    Line,
    Wording,
    is_ambiguous,
    number_in,
)
from bridge.formats.tables.evidence import Evidence, is_about_cost, runs_like_a_curve
from bridge.link.thresholds import MOST_JOBS_AT_ONCE, SHORTEST_EPOCH
from bridge.parsing import hints
from bridge.support.properties import cached_property

_FEWEST_FOR_A_GUESS = 3
_LARGEST_COUNT = 1e9
"""Of a counter without a name. Beyond it lie Unix times and ids."""


class Strength(IntEnum):
    """How surely a shape is the training's own row. The strongest in a log say where its trainings begin."""

    NONE = 0
    """A line or two, which may only add to a training."""
    GUESS = 1
    """No name is that of a measurement."""
    WEAK = 2
    """Evaluations, bars, sentences, or rows without a counter."""
    SURE = 3


class Expectation(IntEnum):
    """What is known of a log besides its rows."""

    NONE = 0
    TRAINING = 1
    """Its name or its other lines speak of one."""
    INCLUDED = 2
    """The user has named it with `--include`."""


class Place(Enum):
    """Where a line without a step of its own belongs."""

    AT_THE_EPOCH = auto()
    AT_THE_STEP = auto()
    NUMBERED = auto()
    """Many come between two counted lines, so each is a step."""


class Meaning(NamedTuple):
    """Each int is an index into a line's numbers. Without `keys`, a line is only a heading, or is not read."""

    step: int | None = None
    epoch: int | None = None
    bar: int | None = None
    keys: tuple[tuple[int, str], ...] = ()
    measure: int = 0
    """The index into `keys` of the value that shows best how far the training is."""
    trials: tuple[tuple[int, str], ...] = ()
    rank: int | None = None
    place: Place = Place.AT_THE_EPOCH
    outer: str | None = None
    """The counter with each of whose counts the step begins anew, where that is not the epoch."""
    evaluates: bool = False
    strength: Strength = Strength.NONE
    leads: bool = False
    is_in_doubt: bool = False
    """A counter rises beside changing numbers, but nothing shows that they are a training's."""


class Sample(NamedTuple):
    line: Line
    label: str
    number: int
    """Of the line in its log."""
    counted_lines: int
    """How many lines with a counter came before it."""
    around: dict[str, float]
    """The latest value of each counter that other lines have."""


def judged(wording: Wording, samples: Sequence[Sample], expectation: Expectation) -> Meaning | None:
    """None for lines that say nothing of a training."""
    return None if wording.is_message else _Table(wording, samples, expectation).meaning()


class _Table:
    def __init__(self, wording: Wording, samples: Sequence[Sample], expectation: Expectation) -> None:
        self.wording, self.fields, self.expectation = wording, wording.fields, expectation
        self.rank = next((at for at in self.of_kind(Kind.RANK) if samples[0].line.values[at].isdigit()), None)
        process, lines = Counter(map(self._process_of, samples)).most_common(1)[0]
        self.samples = [one for one in samples if lines == 1 or self._process_of(one) == process]
        self.columns = [[number_in(one.line.values[at]) for one in self.samples] for at in range(len(self.fields))]

    def _process_of(self, sample: Sample) -> tuple[str, str]:
        return sample.label, "" if self.rank is None else sample.line.values[self.rank]

    def of_kind(self, *kinds: Kind) -> list[int]:
        return [at for at, field in enumerate(self.fields) if field.kind in kinds]

    def meaning(self) -> Meaning | None:
        epoch, step, keys = self.epoch, self.step, self.keys
        heading = Meaning(step, epoch) if self._is_heading() else None
        if not keys:
            return heading
        names = [key for _, key in keys]
        measures = [key for at, key in keys if self._is_measure(at)]
        strength = self._strength(measures)
        if strength is None:
            return Meaning(is_in_doubt=True) if self._looks_like_a_history() else heading
        trials = [(at, self.fields[at].name) for at in self.of_kind(Kind.TRIAL) if self._is_whole(at)]
        return Meaning(
            step,
            epoch,
            self.bar,
            keys,
            measure=names.index(max(measures or names, key=hints.is_loss)),
            trials=tuple(trials),
            rank=self.rank,
            place=self.place,
            outer=self._outer(),
            evaluates=_are_evaluations(measures),
            strength=strength,
            leads=strength > Strength.NONE,
        )

    # Which numbers count.

    def _is_whole(self, at: int) -> bool:
        return all(value >= 0 and value.is_integer() for value in self.columns[at])

    def _moves(self, at: int) -> tuple[int, int]:
        """How often it goes up, and how often down."""
        moves = [later - earlier for earlier, later in pairwise(self.columns[at])]
        return sum(move > 0 for move in moves), sum(move < 0 for move in moves)

    def _rises(self, at: int) -> bool:
        """It may begin again, and then from where it began before. Or several jobs print it in turn."""
        column, (up, down) = self.columns[at], self._moves(at)
        restarts = sum(later < earlier and later == column[0] for earlier, later in pairwise(column))
        lagged = [earlier < later for earlier, later in zip(column, column[2 * MOST_JOBS_AT_ONCE :], strict=False)]
        rises_on_the_whole = len(lagged) > SHORTEST_EPOCH and sum(lagged) > 0.75 * len(lagged)
        return up > 0 and ((up >= 2 * (down - restarts) and up >= restarts) or rises_on_the_whole)

    def _rises_evenly(self, at: int) -> bool:
        rises = Counter(later - earlier for earlier, later in pairwise(self.columns[at]) if later > earlier)
        is_even = bool(rises) and 2 * max(rises.values()) >= rises.total()
        return is_even and self._is_whole(at) and self._rises(at) and self.columns[at][0] < _LARGEST_COUNT

    def _has_not_moved_yet(self, at: int) -> bool:
        """Ranks may print one step several times."""
        return len(self.samples) <= MOST_JOBS_AT_ONCE and self._moves(at) == (0, 0)

    def _is_always_complete(self, at: int) -> bool:
        return all(one.line.values[at] == one.line.totals[at] for one in self.samples)

    @cached_property
    def epoch(self) -> int | None:
        """In `[3, 2000]` and `[3/10][20/600]`, the first number is one too."""
        named = [at for at in self.of_kind(Kind.EPOCH) if self._is_whole(at)]
        named = [at for at in named if self._rises(at) or not self._moves(at)[0]]
        if named or self.of_kind(Kind.EPOCH):
            return max(named, key=lambda at: self.fields[at].counter == EPOCH, default=None)
        pairs = (at for at, after in pairwise(self.of_kind(Kind.BRACKETED, Kind.STEP)) if after == at + 1)
        outer = (at for at in pairs if self.fields[at].kind is Kind.BRACKETED and self._is_whole(at + 1))
        return next((at for at in outer if self._is_slower(at, at + 1)), None)

    def _is_slower(self, at: int, other: int) -> bool:
        is_a_pair = self.fields[at].has_total or self.fields[other].kind is Kind.BRACKETED
        begins = self._is_whole(at) and self.columns[at][0] <= 1 and not self._is_always_complete(other)
        return is_a_pair and begins and self._moves(at)[0] < max(self._moves(other)[0], 1)

    @cached_property
    def bar(self) -> int | None:
        return next((at for at in self.of_kind(Kind.BAR) if self.fields[at].has_total), None)

    @cached_property
    def step(self) -> int | None:
        """Of several counters, the one that never begins anew. An episode's length is named like a counter too."""
        named = [at for at in self.of_kind(Kind.STEP) if self._is_whole(at) and self._counts_on(at)]
        if named:
            return min(named, key=lambda at: (self._moves(at)[1] > 0, _precedence(self.fields[at])))
        if self.bar is not None:
            has_epochs = self.epoch is not None or EPOCH in self.samples[0].around
            return None if has_epochs or self._is_always_complete(self.bar) else self.bar
        return next(filter(self._counts_without_a_name, range(len(self.fields))), None)

    def _counts_on(self, at: int) -> bool:
        is_once_an_epoch = self.epoch is not None and self._moves(self.epoch)[0] == len(self.samples) - 1
        if is_once_an_epoch and len(self.samples) > 1:
            is_a_length = self.fields[at].name.lower() in ("steps", "timesteps", "frames")
            is_rounded = self.samples[-1].line.values[at][-1] in MULTIPLES and not self._moves(at)[1]
            always_rises = is_rounded or self._moves(at)[0] == len(self.samples) - 1
            return always_rises and (not is_a_length or len(self.samples) > 5)
        return self._rises(at) or self._has_not_moved_yet(at)

    def _counts_without_a_name(self, at: int) -> bool:
        """Or with a name that says nothing, as in another language."""
        field = self.fields[at]
        if at == self.epoch or not self._is_whole(at) or self._is_always_complete(at):
            return False
        if self.epoch is not None:
            is_placed = field.kind is Kind.BRACKETED or (field.has_total and not hints.is_measure(field.name))
            return is_placed and at > self.epoch and self._counts_on(at) and (field.has_total or at == self.epoch + 1)
        if field.kind is Kind.BRACKETED:
            return self._rises_evenly(at) or (field.has_total and self._has_not_moved_yet(at))
        is_first = all(one.kind is Kind.UNNAMED for one in self.fields[:at])
        is_no_setting = field.mark != "=" and not (hints.is_measure(field.name) or hints.is_hyperparameter(field.name))
        return is_first and field.kind in (Kind.VALUE, Kind.UNNAMED) and is_no_setting and self._rises_evenly(at)

    def _outer(self) -> str | None:
        if self.step is None or self.epoch is not None or EPOCH in self.samples[-1].around:
            return None
        steps = self.columns[self.step]
        restarts = [self.samples[at - 1 : at + 1] for at in range(1, len(steps)) if steps[at] < steps[at - 1]]
        for name in restarts[0][1].around if restarts else ():
            risen = sum(after.around.get(name, -1) > before.around.get(name, -1) for before, after in restarts)
            if 2 * risen > len(restarts):
                return name
        return None

    @cached_property
    def place(self) -> Place:
        if self.step is not None or (self.bar is not None and not self._is_always_complete(self.bar)):
            return Place.AT_THE_EPOCH
        own = self.columns[self.epoch] if self.epoch is not None else None
        epochs: Sequence[float | None] = own or [one.around.get(EPOCH) for one in self.samples]
        between_counts = _longest_run(own or [one.counted_lines for one in self.samples])
        is_anywhere = own or self.samples[-1].around
        if between_counts > MOST_JOBS_AT_ONCE or not is_anywhere or (self.of_kind(Kind.EPOCH) and not own):
            return Place.NUMBERED
        has_epochs = (
            epochs[-1] is not None and _longest_run([one for one in epochs if one is not None]) <= between_counts
        )
        return Place.AT_THE_EPOCH if has_epochs else Place.AT_THE_STEP

    def _is_heading(self) -> bool:
        """`epochs: 10` is a setting."""
        counter = self.epoch if self.epoch is not None else self.step
        if counter is None or not self.fields[counter].counter or not self.samples[0].line.is_terse:
            return False
        return self._rises(counter) or (counter == self.epoch and not self.fields[counter].name.lower().endswith("s"))

    # Which are values.

    @cached_property
    def keys(self) -> tuple[tuple[int, str], ...]:
        """In `val loss: 0.4 acc: 0.8`, the accuracy is the validation's too."""
        named: dict[str, int] = {}
        for at in self.of_kind(Kind.VALUE, Kind.DURATION, Kind.STEP, Kind.EPOCH, Kind.RANK):
            field, is_a_count = self.fields[at], at in (self.step, self.epoch, self.rank)
            is_a_second_count = field.counter and self._is_whole(at) and (self._rises(at) or not self._moves(at)[0])
            is_unclear = hints.is_measure(field.name) and any(is_ambiguous(one.line.values[at]) for one in self.samples)
            if field.name and not (is_a_count or is_a_second_count or field.has_total or is_unclear):
                named.setdefault(self._with_its_split(field.name, at), at)
        return tuple((at, name) for name, at in named.items())

    def _with_its_split(self, name: str, at: int) -> str:
        names = [field.name for field in self.fields]
        if hints.split_in(name) or self.fields[at].mark == NAME_ENDS:
            return name
        earlier = next((one for one in reversed(names[:at]) if hints.split_in(one)), "")
        word = earlier.partition(" ")[0]
        if " " in earlier and word.lower() in hints.SPLITS and self._is_measure(at) and f"{word} {name}" not in names:
            return f"{word} {name}"
        is_of_the_line = self.wording.split not in (None, hints.TRAIN) and len(set(map(hints.split_in, names))) < 3
        return f"{self.wording.split}/{name}" if is_of_the_line else name

    def _is_measure(self, at: int) -> bool:
        """Whatever changes from one evaluation to the next is one too."""
        name = self.fields[at].name
        is_evaluated = hints.split_in(name) not in (None, hints.TRAIN) and not self._is_whole(at)
        is_so = hints.is_measure(name) or (is_evaluated and self._moves(at) != (0, 0))
        return self.fields[at].kind is Kind.VALUE and is_so and not is_about_cost(name)

    # Whether they are a training's.

    @cached_property
    def _changing(self) -> list[int]:
        """The values that may be results: no times or speeds, no settings and no counts."""
        values = (at for at, key in self.keys if self.fields[at].kind is Kind.VALUE and not is_about_cost(key))
        return [at for at in values if self._moves(at) != (0, 0) and (self._is_measure(at) or not self._is_whole(at))]

    @cached_property
    def _counters(self) -> list[int]:
        """The finest first."""
        return [at for at in (self.step, self.epoch) if at is not None]

    def _looks_like_a_history(self) -> bool:
        if not (self._counters and self._changing) or self._is_an_inner_loop():
            return False
        is_named = self.fields[self._counters[0]].counter or self._has_a_curve()
        return bool(is_named) and self._moves(self._counters[0])[0] >= _FEWEST_FOR_A_GUESS

    def _strength(self, measures: list[str]) -> Strength | None:
        """None where the lines give no points."""
        is_numbered = self.place is Place.NUMBERED and len(self.samples) > 1
        has_moved = any(map(self._rises, self._counters)) or is_numbered
        if not has_moved and (self._counters or not self._changing):
            return self._strength_of_one_row(measures)
        if is_numbered and not self._counters and not self._is_history_without_steps():
            is_a_last_score = measures and self.samples[-1].around and len(self.samples) < _FEWEST_FOR_A_GUESS
            return Strength.NONE if is_a_last_score and not self._is_prose() else None
        if self._is_prose() and not self._is_steady():
            return None
        evidence = self._evidence()
        if evidence.is_surely_a_log() and not self._is_an_inner_loop() and (measures or self._counters):
            is_counted = bool(self._counters) or self.place is Place.AT_THE_EPOCH
            is_weak = _are_evaluations(measures) or self.wording.is_sentence or self.bar is not None or not is_counted
            return Strength.GUESS if not measures else Strength.WEAK if is_weak else Strength.SURE
        if self.expectation is Expectation.INCLUDED and self._looks_like_a_history():
            return Strength.GUESS
        counts_samples = bool(measures and self._counters) and not any(self.fields[at].counter for at in self._counters)
        is_likely = self.expectation and not counts_samples and evidence.is_log() and self._has_a_curve()
        return Strength.GUESS if is_likely else None

    def _strength_of_one_row(self, measures: list[str]) -> Strength | None:
        """It shows a training if it has a loss, and is the first of so many, or stands below a heading or a header."""
        if not measures or self._is_prose() or (len(self.samples) > MOST_JOBS_AT_ONCE and not self._counters):
            return None
        if self.expectation is Expectation.INCLUDED and self._counters:
            return Strength.WEAK
        first = self.columns[self._counters[-1]][0] if self._counters else self.samples[0].around.get(EPOCH)
        is_announced = any(self.fields[at].has_total or self.fields[at].mark == NAME_ENDS for at in self._counters)
        is_announced |= not self._counters or (self.epoch is not None and (len(measures) > 1 or self.bar is not None))
        trains = any(map(hints.is_loss, measures)) and not _are_evaluations(measures) and not self.wording.is_sentence
        return Strength.WEAK if trains and is_announced and first in (0, 1) else Strength.NONE

    def _is_steady(self) -> bool:
        """A few sentences of a generated text may rise by chance."""
        if not self._counters:
            return len(self.samples) >= SHORTEST_EPOCH // 2 and self._has_a_curve()
        return self._moves(self._counters[0])[0] >= 2 and self._rises_evenly(self._counters[0])

    def _is_prose(self) -> bool:
        """No `:` or `=` sets a value off, and not each number has just a short name before it."""
        names = (field.name.split() for field in self.fields if field.kind is Kind.VALUE)
        has_short_names = all(len(words) == 1 or (len(words) == 2 and hints.is_measure(words[1])) for words in names)
        is_terse = self.samples[0].line.is_terse and has_short_names and not self.of_kind(Kind.UNNAMED)
        return not is_terse and all(self.fields[at].mark in ("", VERB) for at, _ in self.keys)

    def _is_history_without_steps(self) -> bool:
        losses = (at for at in self._changing if hints.has_objective(self.fields[at].name))
        return len(self.samples) >= SHORTEST_EPOCH // 2 and any(runs_like_a_curve(self.columns[at]) for at in losses)

    @cached_property
    def _counts(self) -> list[float]:
        """Of its own finest counter, or else of the headings above it."""
        name = next(iter(self.samples[-1].around), "")
        return self.columns[self._counters[0]] if self._counters else [one.around.get(name, 0) for one in self.samples]

    def _has_a_curve(self) -> bool:
        """As a whole, or in most of the stretches between two beginnings."""
        starts = [at for at in range(1, len(self._counts)) if self._counts[at] < self._counts[at - 1]]
        stretches = [slice(*pair) for pair in pairwise([0, *starts, len(self._counts)])]
        return any(
            runs_like_a_curve(column)
            or 3 * sum(runs_like_a_curve(column[one]) for one in stretches) > 2 * len(stretches)
            for column in (self.columns[at] for at in self._changing)
        )

    def _is_an_inner_loop(self) -> bool:
        """Such as the moves of a game, or a step's samples: it keeps beginning anew, and its values lead nowhere."""
        names = {self.fields[at].counter for at in self._counters} if self._counters else self.samples[-1].around.keys()
        is_by_epoch = EPOCH in names or (not self._counters and "episode" in names)
        restarts = sum(later < earlier for earlier, later in pairwise(self._counts))
        is_a_loss_or_score = any(
            hints.is_loss(key) or (hints.is_score(key) and hints.split_in(key)) for _, key in self.keys
        )
        return (
            not (is_by_epoch or is_a_loss_or_score) and (restarts > 1 or not self._counters) and not self._has_a_curve()
        )

    def _evidence(self) -> Evidence:
        """A counter is known to count, so only its name is left to judge. One without a name passes for `batch`."""
        names = [self.fields[at].counter or (EPOCH if at == self.epoch else "batch") for at in self._counters[-1:]]
        if not names and self.place is not Place.NUMBERED:
            names = [EPOCH if self.place is Place.AT_THE_EPOCH else next(iter(self.samples[-1].around))]
        values = {key: self.columns[at] for at, key in self.keys if at in self._changing or self._is_measure(at)}
        columns = dict.fromkeys(names or ["step"], range(len(self.samples))) | values
        return Evidence("", [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


def _precedence(field: Field) -> tuple[bool, bool, int]:
    return "global" not in field.name.lower(), field.counter == "batch", hints.counter_rank(field.counter) or 0


def _are_evaluations(measures: list[str]) -> bool:
    return bool(measures) and all(hints.split_in(key) not in (None, hints.TRAIN) for key in measures)


def _longest_run(values: Sequence[object]) -> int:
    return max((sum(1 for _ in run) for _, run in groupby(values)), default=0)
