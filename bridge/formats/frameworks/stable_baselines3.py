"""Stable-Baselines3 and RL Zoo: `progress.csv`, monitor files, `evaluations.npz`, and the Zoo's `args.yml`."""

from __future__ import annotations

import re

import numpy as np

from bridge.adapters import Adapter, Claim
from bridge.errors import CutShortError, FormatError
from bridge.formats.framework import Document, Framework, SettingsFile, Table
from bridge.formats.spellings import comparison_tags
from bridge.formats.tables.lines import rows_in
from bridge.model import Facts, Precision, Series
from bridge.parsing import hints, jsons, limits, npz
from bridge.parsing.cells import number
from bridge.parsing.columns import not_numbers_warnings, to_columns
from bridge.parsing.files import File, check_present
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of
from bridge.parsing.table_lines import Header, find_header
from bridge.parsing.text import decode, with_unix_breaks

FORMAT = "stable-baselines3"
_STEP = "time/total_timesteps"
_MONITOR = "monitor.csv"
_MEANS = {"results": "eval/mean_reward", "ep_lengths": "eval/mean_ep_length", "successes": "eval/success_rate"}
"""Under the names that the evaluation callback logs them by."""


class Monitor(Adapter):
    """A row for each episode of one environment: its reward, its length, and the seconds since the start."""

    patterns = (f"*{_MONITOR}",)
    reads_beginnings = True

    def recognise(self, file: File) -> Claim | None:
        if not re.match(r'#\s*\{[^\n]*"t_start"', decode(file.head())):
            return None
        return Claim(file.path if hints.own_words(re.sub(r"\d", "", _environment_of(file))) else file.folder.path)

    def read(self, file: File) -> Facts:
        about = _title_line(file)
        table, _ = rows_in(file, _header_in, "episodes")
        held_back = table.ends_open and file.may_grow
        written = table.frame.take(slice(-1)) if held_back else table.frame
        rows = written.where(~np.isnan(written.wholes("l")))
        if len(rows) < len(written):
            table.warnings.append(f"left out {len(written) - len(rows)} episode(s) without a length")
        started, prefix = number(about.get("t_start")), _key_prefix(_environment_of(file))
        names = {"r": "episode_reward", "l": "episode_length"}
        named = rows.renamed(lambda key: None if key == "t" else prefix + names.get(key, key))
        steps = np.cumsum(rows.wholes("l").astype(np.int64))
        columns = to_columns(named, steps, (started or np.nan) + np.where(rows.is_number("t"), rows.numbers("t"), 0))
        return Facts(
            format=f"{FORMAT}-monitor",
            series=[one.but(step_key="episode_steps") for one in columns.series],
            derived_params=flatten(
                {key: value for key, value in about.items() if key != "t_start" and value not in (None, "None")}
            ),
            started=started,
            makes_run=bool(rows),
            growing=held_back,
            open_step=int(steps[-1]) if rows and table.ends_open and not held_back else None,
            warnings=table.warnings
            + not_numbers_warnings(columns.not_numbers.keys() & {one.key for one in columns.series}),
        )


def _title_line(file: File) -> Document:
    """The first line is a comment with a JSON object."""
    title, ended, _ = with_unix_breaks(decode(file.part(0, limits.HEAD_BYTES))).partition("\n")
    if not ended:
        check_present(title.encode())
        raise CutShortError("the first line is cut short")
    return fields_of(jsons.parse(title.lstrip("#")))


def _header_in(text: str) -> Header:
    """A file that is cut short within its header has no episode yet."""
    header = find_header(text, _is_no_step, lambda names: {"r", "l", "t"} <= set(names))
    if header is None and "\n" in text.partition("\n")[2].lstrip():
        raise FormatError("found no header with the columns r, l and t")
    return header or Header(text.count("\n"), ",", ["r", "l", "t"], _is_no_step)


def _is_no_step(name: str) -> bool:
    return False


def _environment_of(file: File) -> str:
    """The number of the environment, or a name."""
    return file.name[: -len(_MONITOR)].strip("._-")


def _key_prefix(environment: str) -> str:
    if environment[:1].isdigit():
        return f"env_{environment}/"
    return f"{environment}/" if hints.split_in(environment) else ""


class Evaluations(Adapter):
    patterns = ("evaluations.npz",)

    def claim(self, file: File) -> Claim | None:
        return Claim(file.folder.path)

    def read(self, file: File) -> Facts:
        arrays = npz.load(file, ("timesteps", *_MEANS))
        steps = arrays.pop("timesteps", None)
        if steps is None or steps.ndim != 1 or any(array.shape[:1] != steps.shape for array in arrays.values()):
            raise FormatError("expected the array `timesteps`, and a row for each in `results`")
        series = [
            Series.of(
                _MEANS[name],
                steps,
                array.reshape(len(steps), -1).mean(axis=1),
                step_key="global_step",
                precision=Precision(relative=1e-6),
            )
            for name, array in arrays.items()
            if array.size
        ]
        return Facts(format=f"{FORMAT}-evaluations", series=series, makes_run=bool(series))


def _zoo_arguments(file: File, settings: Document) -> Facts:
    params = flatten(settings)
    return Facts(format="rl-zoo", params=params, tags=comparison_tags(params, dataset=("env",)))


FRAMEWORK = Framework(
    table=Table(FORMAT, lambda file, columns: _STEP in columns, steps=(_STEP,)),
    settings=SettingsFile(lambda file, settings: file.name == "args.yml" and "algo" in settings, _zoo_arguments),
)
