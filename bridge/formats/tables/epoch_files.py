"""A history that is saved as one small JSON file for each epoch, such as `epoch_7.json`."""

from __future__ import annotations

import re
from functools import lru_cache

from bridge.adapters import Adapter, Claim
from bridge.errors import FormatError
from bridge.formats.tables.evidence import flattened
from bridge.formats.tables.steps import is_counter
from bridge.model import Facts
from bridge.parsing import hints, jsons, limits
from bridge.parsing.cells import Row, whole
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File

_COUNT = re.compile(r"(?i)(?<![a-z])(epoch|step|iter|iteration|episode|round)[-_=]?(\d{1,15})(?!\d)")
_MOST_VALUES = 200


class EpochFiles(Adapter):
    patterns = tuple(f"*{word}*[0-9]*.json" for word in ("epoch", "step", "iter", "episode", "round"))

    def recognise(self, file: File) -> Claim | None:
        """The files of one training differ only in their count, and lie in one folder."""
        counted = _COUNT.search(file.name)
        if not counted or file.size > limits.HEAD_BYTES or len(_siblings(file, counted)) < 2:
            return None
        try:
            row = _row(file)
        except FormatError:
            return None
        is_a_measure = hints.has_objective if counted[1].lower() != "epoch" else hints.is_measure
        measures = [key for key, value in row.items() if type(value) is float and is_a_measure(key)]
        if not measures or len(row) > _MOST_VALUES or any(isinstance(value, list) for value in row.values()):
            return None
        own = "_".join(hints.own_words(_COUNT.sub("", file.stem)))
        is_of_a_kind = not own or set(hints.words(file.folder.name)) >= set(hints.words(own))
        return Claim(file.folder.path if is_of_a_kind else f"{file.folder.path}/{_siblings(file, counted)[0]}")

    def read(self, file: File) -> Facts:
        row, counted = _row(file), _COUNT.search(file.name)
        assert counted
        counter = counted[1].lower()
        step = whole(row.get(counter))
        values = {key: value for key, value in row.items() if not is_counter(key)}
        series = to_columns([values], [int(counted[2]) if step is None else step]).series
        return Facts(
            format="table",
            series=[one.but(step_key=counter) for one in series],
            stream=f"{file.folder.path}/{_COUNT.sub('', file.name)}",
            part=hints.split_in(file.stem),
        )


def _row(file: File) -> Row:
    return flattened([jsons.load_object(file)])[0]


def _siblings(file: File, counted: re.Match[str]) -> list[str]:
    """The first count first."""
    return _counted_between(file.name[: counted.start(2)], file.name[counted.end(2) :], file.folder.names)


@lru_cache(maxsize=16)
def _counted_between(before: str, after: str, names: frozenset[str]) -> list[str]:
    alike = (name for name in names if name.startswith(before) and name.endswith(after))
    counted = (name for name in alike if name[len(before) : len(name) - len(after)].isdigit())
    return sorted(counted, key=lambda name: (len(name), name))
