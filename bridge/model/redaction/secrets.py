"""The secrets of one run, and the door through which all of that run leaves."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from bridge.model.ending import MESSAGE_CHARS, MESSAGE_TAG
from bridge.model.recording import DataSet, Recording
from bridge.model.redaction.assignments import by_name
from bridge.model.redaction.judging import MASK, Certainty, Kind, certainty_of, is_random, kind_of
from bridge.model.redaction.shapes import Finding, by_shape, personal_data
from bridge.model.redaction.unwrapping import View, views_of
from bridge.model.run import Param, Run
from bridge.model.series import Series
from bridge.support.digests import short
from bridge.support.words import non_finite_text

Span = tuple[int, int]
Fingerprint = tuple[int, str]

MOST_KNOWN = 1000
_SHORTEST_KNOWN, _SHORTEST_FINGERPRINTED, _LONGEST_CACHED = 4, 12, 1000
_COULD_BE_ANYTHING = re.compile(r".{1,5}|[A-Z]?[a-z]{1,11}|[A-Z]{1,11}|\d{1,9}")
_NAME = re.compile(r"[\w./-]{2,80}")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


class Secrets:
    """Masks what it finds by name or shape, and wherever else it stands, each secret that it has learnt."""

    def __init__(self, known: Iterable[str] = (), hides_personal_data: bool = False) -> None:
        self._distinctive: set[str] = set()
        self._common: set[str] = set()
        """Short or plain ones, such as the password `test`. They count only as whole words, and never in a key."""
        self._hides_personal_data = hides_personal_data
        self.learn(known)

    def __iter__(self) -> Iterator[str]:
        return chain(self._distinctive, self._common)

    def __len__(self) -> int:
        return len(self._distinctive) + len(self._common)

    def with_personal_data(self) -> Secrets:
        """For a recorded run, as more people may see it on the tracker that it is sent to."""
        return Secrets(self, hides_personal_data=True)

    def learn(self, secrets: Iterable[str]) -> None:
        # A value of several lines is indented in its file, and would not be found whole.
        for line in (line.strip() for secret in secrets for line in secret.splitlines()):
            if len(line) >= _SHORTEST_KNOWN and "-----" not in line and len(self) < MOST_KNOWN:
                (self._common if _COULD_BE_ANYTHING.fullmatch(line) else self._distinctive).add(line)

    def learn_from_text(self, text: str) -> bool:
        """Returns whether the text surely holds a secret, new or known."""
        holds_one = False
        for view, findings in _findings(text):
            sure = [view.text[one.start : one.end] for one in findings if one.certainty is Certainty.SURE]
            self.learn(sure)
            holds_one = holds_one or bool(sure) or self.stand_in(view.text)
        return holds_one

    def learn_from_params(self, params: Mapping[str, Param]) -> None:
        for key, value in params.items():
            self._learn_from_value(_kind_of_param(key, params), value)

    def learn_from_row(self, table: str, columns: Sequence[str], cells: Sequence[Param]) -> None:
        for kind, cell in zip(_kinds_in_row(table, columns, cells), cells, strict=False):
            self._learn_from_value(kind, cell)

    def _learn_from_value(self, kind: Kind, value: Param) -> None:
        if isinstance(value, list):
            for own_kind, one in zip(_kinds_in_list(kind, value), value, strict=True):
                self._learn_from_value(own_kind, one)
            return
        if _certainty_of_param(kind, value) is Certainty.SURE:
            self.learn([str(value)])
            if str(value).startswith(("[", "{")):  # a tracker without types has a list or a section as text
                self.learn(word for word in re.findall(r"[\w+/=.~-]+", value) if is_random(word))
        if isinstance(value, str):
            self.learn_from_text(value)

    def stand_in(self, text: str) -> bool:
        """Whether the text has one of them that can be nothing else."""
        return any(secret in text for secret in self._distinctive)

    def stand_among(self, data: bytes) -> bool:
        return any(secret.encode(errors="replace") in data for secret in self._distinctive)

    def masked_among(self, data: bytes) -> bytes:
        """Masks only the known ones, which is quick."""
        if not any(secret.encode(errors="replace") in data for secret in self):
            return data
        text = data.decode(errors="surrogateescape")
        return masked(text, _merged(self._known_in(text))).encode(errors="surrogateescape")

    def fingerprints(self) -> list[Fingerprint]:
        """Of the long ones only, which cannot be found by trying. So they may be cached."""
        return sorted((len(one), short(one)) for one in self._distinctive if len(one) >= _SHORTEST_FINGERPRINTED)

    def recognise(self, fingerprints: Collection[Fingerprint], paths: Iterable[str]) -> None:
        """Learns those of the fingerprinted secrets that stand in the paths."""
        lengths, digests = {length for length, _ in fingerprints}, {digest for _, digest in fingerprints}
        for name in {name for path in paths for name in path.split("/")} if fingerprints else ():
            parts = (name[at : at + length] for length in lengths for at in range(len(name) - length + 1))
            self.learn(part for part in parts if short(part) in digests)

    def spans_in(self, text: str) -> list[Span]:
        """What is to be masked, in order and without overlaps."""
        spans = []
        for view, findings in _findings(text):
            found = [*((one.start, one.end) for one in findings), *self._known_in(view.text)]
            ends = {end for _, end in found}
            for one in personal_data(view.text) if self._hides_personal_data else ():
                if view.text.find("@", one.start, one.end) not in ends:  # else it is a password before its host
                    found.append((one.start, one.end))
            spans += [view.in_original(*span) for span in found]
        return _merged(spans)

    def _known_in(self, text: str) -> Iterator[Span]:
        for secret in (secret for secret in self if secret in text):
            pattern = re.escape(secret)
            if secret in self._common:
                pattern = rf"(?<![^\W_])(?<!\d\.){pattern}(?![^\W_]|\.\d)"
            yield from (found.span() for found in re.finditer(pattern, text))

    def text(self, text: str) -> str:
        """Also replaces the characters that a tracker cannot store."""
        return _sendable(masked(text, self.spans_in(text)))

    def key(self, key: str) -> str:
        """Unlike `text`, it looks for no assignments: in `loss_per_token:mean`, `mean` is no secret."""
        name = f"/{key}"  # with the slash, it is judged as a folder's name
        spans = self.spans_in(name) if self.stand_in(key) else _shapes_in(name)
        return _sendable(masked(name, spans)[1:])

    def path(self, path: str) -> str:
        """Keeps every `/`, so that the folder can be found again with a wildcard for each mask."""
        spans = [*((start - 1, end - 1) for start, end in _shapes_in(f"/{path}")), *self._known_in(path)]
        for part in re.finditer("[^/]+", path):  # Hydra names a job's folder `lr=0.1,api_key=X`
            spans += [(part.start() + start - 1, part.start() + end - 1) for start, end in self.spans_in(f"/{part[0]}")]
        return _sendable(masked(path, _merged(spans), lambda start, end: re.sub("[^/]+", MASK, path[start:end])))

    def keys(self, keys: Iterable[str]) -> dict[str, str]:
        """The redacted name for each key. Two keys that differ only in a secret get different names."""
        names = {key: self.key(key) for key in keys}
        used = {key for key, name in names.items() if key == name}
        for key in sorted(names.keys() - used):
            while names[key] in used:
                names[key] += "_"
            used.add(names[key])
        return names

    def params(self, params: Mapping[str, Param]) -> dict[str, Param]:
        return {name: self._value(_kind_of_param(key, params), params[key]) for key, name in self.keys(params).items()}

    def row(self, table: str, columns: Sequence[str], cells: Sequence[Param]) -> list[Param]:
        return [self._value(*pair) for pair in zip(_kinds_in_row(table, columns, cells), cells, strict=False)]

    def _value(self, kind: Kind, value: Param) -> Param:
        if isinstance(value, list):
            return [self._value(*pair) for pair in zip(_kinds_in_list(kind, value), value, strict=True)]
        if _certainty_of_param(kind, value):
            return MASK
        if isinstance(value, float) and not math.isfinite(value):
            return non_finite_text(value)
        return self.text(value) if isinstance(value, str) else value

    def history(self, history: Mapping[str, Series]) -> dict[str, Series]:
        names = self.keys(history).items()
        return {name: history[key].but(key=name, chart_key=self.key(history[key].chart_key)) for key, name in names}


def _search(text: str) -> list[tuple[View, list[Finding]]]:
    return [(view, [*by_shape(view.text), *by_name(view.text)]) for view in views_of(text)]


_search_again = lru_cache(maxsize=8192)(_search)


def _findings(text: str) -> list[tuple[View, list[Finding]]]:
    return _search_again(text) if len(text) <= _LONGEST_CACHED else _search(text)


@lru_cache(maxsize=8192)
def _shapes_in(name: str) -> list[Span]:
    return _merged(view.in_original(one.start, one.end) for view in views_of(name) for one in by_shape(view.text))


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def masked(text: str, spans: Iterable[Span], mask: Callable[[int, int], str] = lambda start, end: MASK) -> str:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [text[done:start], mask(start, end)]
        done = end
    return "".join([*pieces, text[done:]])


def _sendable(text: str) -> str:
    return _UNSENDABLE.sub("\ufffd", text)


def _certainty_of_param(kind: Kind, value: Param) -> Certainty:
    return certainty_of(kind, str(value)) if kind and type(value) in (str, int) else Certainty.NO


def _kind_of_param(key: str, params: Mapping[str, Param]) -> Kind:
    """The value in `{name: API_KEY, value: ...}` goes by the name beside it."""
    section = key.removesuffix("value")
    name = params.get(f"{section}name") or params.get(f"{section}key") if key.endswith(".value") else None
    return max(kind_of(key), kind_of(name) if isinstance(name, str) else Kind.NONE)


def _kinds_in_list(kind: Kind, values: Sequence[Param]) -> list[Kind]:
    """In a saved argv, a flag names the word after it. Any other word makes only a random one a secret."""
    kinds = [kind]
    for before in values:
        named = kind_of(before) if isinstance(before, str) and _NAME.fullmatch(before) else Kind.NONE
        kinds.append(max(kind, named if named and before.startswith("-") else min(named, Kind.KEY)))
    return kinds[:-1]


def _kinds_in_row(table: str, columns: Sequence[str], cells: Sequence[Param]) -> list[Kind]:
    """A cell may be named by its column, by the cell before it, or by the table if it is the only one."""
    before = [table if len(cells) == 1 else "", *(str(cell).strip(" *`") for cell in cells)]
    return [
        max(kind_of(column), kind_of(name) if _NAME.fullmatch(name) else Kind.NONE)
        for name, column in zip(before, columns, strict=False)
    ]


def redacted_text(text: str) -> str:
    """For a text that belongs to no run."""
    return _knowing_those_in({"": text}).text(text)


def redacted_path(path: str) -> str:
    return Secrets().path(path)


def redacted_params(params: Mapping[str, Param]) -> dict[str, Param]:
    return _knowing_those_in(params).params(params)


def _knowing_those_in(params: Mapping[str, Param]) -> Secrets:
    secrets = Secrets()
    secrets.learn_from_params(params)
    return secrets


def redact(run: Run, secrets: Secrets) -> Run:
    """Masks every text of the run but its attachments, which are made with the same `secrets`."""
    run.params, run.tags, run.own_logger.logged_under = map(
        secrets.params, (run.params, run.tags, run.own_logger.logged_under)
    )
    if MESSAGE_TAG in run.tags:
        # It is cut after redaction, as a secret that is cut in two would not be recognised.
        run.tags[MESSAGE_TAG] = str(run.tags[MESSAGE_TAG])[:MESSAGE_CHARS]
    run.derived_params, run.provenance.stepless = (
        list(map(secrets.key, run.derived_params)),
        list(map(secrets.key, run.provenance.stepless)),
    )
    run.metrics, run.abandoned = map(secrets.history, (run.metrics, run.abandoned))
    run.provenance.set_aside, run.provenance.printed = map(
        secrets.history, (run.provenance.set_aside, run.provenance.printed)
    )
    run.name = secrets.text(f"/{run.name}")[1:]  # with the slash, it is judged as a folder's name
    run.path = secrets.path(run.path)
    run.best_checkpoint = run.best_checkpoint and secrets.path(run.best_checkpoint)
    run.ancestor = run.ancestor and replace(run.ancestor, path=secrets.path(run.ancestor.path))
    run.group = run.group and replace(run.group, name=secrets.path(run.group.name))
    run.own_logger.destination = {option: secrets.key(name) for option, name in run.own_logger.destination.items()}
    texts = run.error, run.checkpoint, run.trial, run.owner
    run.error, run.checkpoint, run.trial, run.owner = (text and secrets.text(text) for text in texts)
    for messages in (run.warnings, run.unsettled.half_written, run.notes):
        messages[:] = map(secrets.text, messages)
    run.files = {secrets.path(path): secrets.text(gave) for path, gave in run.files.items()}
    run.joined_because = {secrets.path(path): secrets.text(why) for path, why in run.joined_because.items()}
    for array in run.sharding.arrays if run.sharding else ():
        array.name = secrets.key(array.name)
    if run.own_logger.live_names:
        run.own_logger.live_names = replace(
            run.own_logger.live_names, more=secrets.params(run.own_logger.live_names.more)
        )
    if run.recording:
        _redact_recording(run.recording, secrets)
    return run


def _redact_recording(recording: Recording, secrets: Secrets) -> None:
    recording.collection = secrets.path(recording.collection)
    recording.program = recording.program and secrets.text(recording.program)
    recording.notes = recording.notes and secrets.text(recording.notes)
    recording.labels = list(map(secrets.text, recording.labels))
    recording.data_sets = [DataSet(*map(secrets.text, one)) for one in recording.data_sets]
    recording.other_keys = {secrets.key(key): secrets.key(other) for key, other in recording.other_keys.items()}
