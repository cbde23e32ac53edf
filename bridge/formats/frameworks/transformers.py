"""The Hugging Face Trainer's event files and bare history. `huggingface.py` reads its output folder."""

from __future__ import annotations

import contextlib
import re

from bridge.errors import FormatError
from bridge.formats import trainer
from bridge.formats.events.decoder import Events
from bridge.formats.folders import DATED_WRITER_FOLDER, in_trainer_folder
from bridge.formats.framework import EventFiles, Framework, Table
from bridge.formats.frameworks.trainer_console import TrainerLog
from bridge.model import Facts, Series
from bridge.parsing import jsons
from bridge.parsing.files import File, Folder
from bridge.parsing.text import decode

_ARGUMENTS, _MODEL = "args/text_summary", "model_config/text_summary"
_FSDP_FOLDER, _RNG_STATE = "pytorch_model_fsdp_0", re.compile(r"rng_state_(\d{1,9})\.pth")


def _wrote(file: File, events: Events) -> bool:
    if events.texts.get(_ARGUMENTS, b"").lstrip().startswith(b"{"):
        return b'"output_dir"' in events.texts[_ARGUMENTS]
    tags = [series.key for series in events.scalars]
    rewritten = "train/epoch" in tags and all(tag.startswith(("train/", "eval/", "test/")) for tag in tags)
    if rewritten and DATED_WRITER_FOLDER.fullmatch(file.folder.name):
        return True
    # An evaluation after training opens a second file, without the arguments.
    for name in sorted(name for name in file.folder.names if ".tfevents." in name and name != file.name)[:3]:
        with contextlib.suppress(FileNotFoundError):
            head = file.folder.file(name).head()
            if _ARGUMENTS.encode() in head and b'"output_dir"' in head:
                return True
    return False


def _adapt(plain: Facts, events: Events) -> Facts:
    facts = _settings(events, plain.format)
    facts.series, facts.abandoned = (list(map(_named, history)) for history in (events.scalars, events.purged))
    if not events.scalars or any("/" in series.key for series in events.scalars):
        # Versions that left the tags unprefixed wrote no closing row either.
        facts.finished = trainer.has_closing_row(facts.series)
        facts.resumes_after = trainer.logged_before(facts.series, facts.params)
    events.texts = {tag: text for tag, text in events.texts.items() if tag not in (_ARGUMENTS, _MODEL)}
    return facts


def _settings(events: Events, format: str) -> Facts:
    facts = Facts(format=format)
    try:
        if isinstance(arguments := jsons.parse(decode(events.texts.get(_ARGUMENTS, b"null"))), dict):
            facts = trainer.argument_facts(arguments, format, rank=-1)
        if isinstance(config := jsons.parse(decode(events.texts.get(_MODEL, b"null"))), dict):
            # Saving changes the config a little, so this copy yields to `config.json`.
            model = trainer.model_facts(config, format)
            facts.derived_params, facts.software, facts.tags = model.params, model.software, model.tags | facts.tags
    except FormatError as error:
        facts.warnings.append(f"left out the Trainer's settings: {error}")
    return facts


def _named(series: Series) -> Series:
    return trainer.charted(series.but(key=trainer.logged_key(series.key)))


def add_fsdp_layout(facts: Facts, saved: Folder) -> None:
    """The Trainer saves no arguments with sharded weights, but their folder shows FSDP, and its RNG files the ranks."""
    if facts.sharding and _FSDP_FOLDER in saved.parent.names:
        facts.sharding.strategy = "fsdp"
        ranks = {int(name[1]) for name in map(_RNG_STATE.fullmatch, saved.parent.names) if name}
        if len(ranks) == max(ranks, default=-1) + 1 >= (facts.sharding.devices_at_least or 1):
            facts.sharding.devices = facts.hardware.world_size = len(ranks)


FRAMEWORK = Framework(
    table=Table(
        "huggingface",
        fits=lambda file, columns: file.name == "log_history.json" and "step" in columns,
        names=("log_history.json",),
        place=in_trainer_folder,
        steps=("step",),
        chart=trainer.charted,
        finished=trainer.ends_with_closing_row,
    ),
    events=EventFiles(_wrote, _adapt),
    console=TrainerLog,
    job_files=("trainer_state.json",),
    other_files=(
        "*processor_config.json",
        "chat_template.json",
        "dataset_info.json",
        "dataset_dict.json",
        "state.json",
    ),
)
