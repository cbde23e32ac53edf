"""The files of a Hugging Face Trainer's output folder."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats import trainer
from bridge.formats.folders import in_any_checkpoint, in_trainer_folder
from bridge.formats.spellings import comparison_tags, software
from bridge.formats.tables.documents import read_log
from bridge.model import Facts, Series, Tag
from bridge.parsing import jsons, limits, pickles
from bridge.parsing.cells import number, whole
from bridge.parsing.columns import not_numbers_warnings, to_columns
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

FORMAT = "huggingface"
_SETTINGS = ("training_args.bin", "config.json", "adapter_config.json")
_RESULTS = re.compile(r"(all|train|eval|test|predict|val|validation)(_\w+)?_results\.json")
_RESOLVED_ARGUMENTS = ("max_steps", "num_train_epochs", "logging_steps", "eval_steps", "save_steps", "train_batch_size")
_HISTORY_START = re.compile(rb'"log_history"\s*:\s*\[')
_HISTORY_END = re.compile(rb"\}\s*\]")
_WINDOW = 8192


class HuggingFace(Adapter):
    patterns = (*_SETTINGS, "*.json", "*.txt")

    def claim(self, file: File) -> Claim | Refusal | None:
        if file.name in _SETTINGS:
            return in_any_checkpoint(file, Role.SETTINGS)
        return in_trainer_folder(file) if file.name == "trainer_state.json" or _RESULTS.fullmatch(file.name) else None

    def recognise(self, file: File) -> Claim | None:
        head = jsons.head(file)
        state = head.startswith("{") and re.search(r'"log_history"\s*:\s*\[', head) and '"global_step"' in head
        return Claim(file.path) if state and not re.search(r"\}\s*\n\{", head) else None

    def read(self, file: File) -> Facts:
        if file.name == "training_args.bin":
            return _arguments(file)
        if file.name == "config.json":
            return _config(jsons.load_object(file))
        if file.name == "adapter_config.json":
            return _peft(jsons.load_object(file))
        if _RESULTS.fullmatch(file.name):
            results = jsons.load(file)
            if log := read_log(file, results):  # a script's own history, under one of these names
                return log
            return _results(results)
        facts = _state(jsons.load_object(file, limits.LOG_BYTES))
        if facts.params:
            facts.search, facts.trial = posixpath.split(in_trainer_folder(file).root)
        return facts

    def covers(self, newer: File, older: File) -> bool:
        """A program writes the same rows as the same bytes, so it is enough to compare both ends of the history."""
        if not newer.name == older.name == "trainer_state.json":
            return False
        newer_head, older_head = newer.part(0, _WINDOW), older.part(0, _WINDOW)
        newer_start, older_start = map(_start_of_the_history, (newer_head, older_head))
        tail_at = max(older.size - _WINDOW, older_start, 0)
        tail = older.part(tail_at, _WINDOW)
        last_row = tail.rfind(b'"step"')
        end = _HISTORY_END.search(tail, last_row)
        if min(newer_start, older_start, last_row) < 0 or end is None:
            return False
        last_rows = tail[: end.start() + 1]
        length = tail_at + len(last_rows) - older_start
        first_rows = older_head[older_start:][: min(length, _WINDOW - newer_start)]
        newer_tail_at = tail_at - older_start + newer_start
        return newer_head.startswith(first_rows, newer_start) and last_rows == newer.part(newer_tail_at, len(last_rows))


def _start_of_the_history(head: bytes) -> int:
    return found.start() if (found := _HISTORY_START.search(head)) else -1


def _state(state: dict[str, Any]) -> Facts:
    rows = state.get("log_history")
    if not isinstance(rows, list):
        raise FormatError("not a trainer state: it has no `log_history` list")
    steps = [whole(row.get("step")) if isinstance(row, dict) else None for row in rows]
    placed = [step for step in steps if step is not None]
    warnings = []
    if len(placed) < len(rows):
        if not placed:
            raise FormatError("no row of `log_history` is an object with a whole `step`")
        warnings.append(f"left out {len(rows) - len(placed)} row(s) of `log_history` without a whole `step`")
        rows = [row for row, step in zip(rows, steps, strict=True) if step is not None]
    columns = to_columns(rows, placed, ignored={"step"})
    warnings += not_numbers_warnings(columns.not_numbers)
    history = [trainer.charted(series) for series in columns.series]
    step, planned = whole(state.get("global_step")), whole(state.get("max_steps"))
    control = fields_of(fields_of(fields_of(state.get("stateful_callbacks")).get("TrainerControl")).get("args"))
    best, tags = _best(state)
    return Facts(
        format=FORMAT,
        series=history,
        best=best,
        tags=tags,
        snapshot=True,
        live_names=trainer.LIVE_NAMES,
        step=step,
        finished=trainer.has_closing_row(history)
        or bool(step and planned and 0 < planned <= step)
        or control.get("should_training_stop") is True,
        runtime=trainer.runtime(history),
        derived_params=flatten({key: state[key] for key in _RESOLVED_ARGUMENTS if state.get(key) is not None}),
        params=flatten(state["trial_params"], "trial") if state.get("trial_params") else {},
        warnings=warnings,
    )


def _best(state: dict[str, Any]) -> tuple[Series | None, dict[str, Tag]]:
    folder, value = state.get("best_model_checkpoint"), number(state.get("best_metric"))
    tags: dict[str, Tag] = {"best_checkpoint": folder} if isinstance(folder, str) else {}
    step = whole(state.get("best_global_step"))
    if step is None and (match := re.search(r"checkpoint-(\d{1,15})\W*$", str(folder))):
        step = int(match[1])
    if value is None or step is None:
        return None, tags
    return Series.of("best_metric", [step], [value], summary=True), tags


def _arguments(file: File) -> Facts:
    limit = limits.ARGUMENTS_PICKLE_BYTES
    arguments = fields_of(pickles.load(file.read(limit), limit))
    if not arguments:
        raise FormatError("the pickle holds no training arguments")
    return trainer.argument_facts(arguments, FORMAT, rank=3).model_copy(update={"saved_with_model": True})


def _config(config: dict[str, Any]) -> Facts:
    if config.keys() & {"transformers_version", "architectures", "model_type"}:
        return trainer.model_facts(config, FORMAT)
    return Facts(format="settings", params=flatten(config))


def _peft(config: dict[str, Any]) -> Facts:
    for key in ("target_modules", "exclude_modules"):
        if isinstance(config.get(key), list):  # written from a set, in an order that changes with each process
            config[key] = sorted(config[key], key=str)
    params = flatten(config, "peft")
    return Facts(
        format=FORMAT,
        rank=1,
        params=params,
        tags=comparison_tags(params, base_model=("peft.base_model_name_or_path",)),
        software=software("peft", config.get("peft_version")),
    )


def _results(results: Any) -> Facts:
    """Other tools write files of these names too, so only the Trainer's prefixed keys make a run."""
    if not isinstance(results, dict):
        return Facts(format=FORMAT, makes_run=False, warnings=[f"expected an object, found {jsons.describe(results)}"])
    scores = [trainer.charted(series) for series in to_columns([results], [0]).series]
    return Facts(
        format=FORMAT,
        scores=scores,
        makes_run=any(re.match(r"(train|eval|test|predict)_", series.key) for series in scores),
        finished="train_runtime" in results or None,
        runtime=trainer.runtime(scores),
    )
