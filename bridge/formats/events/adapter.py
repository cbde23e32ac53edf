"""TensorBoard event files: what their tags and texts mean for a run."""

from __future__ import annotations

import contextlib
import posixpath
from dataclasses import replace
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal
from bridge.errors import FormatError
from bridge.formats import frameworks
from bridge.formats.events.decoder import Events, read_events
from bridge.formats.events.folders import (
    Placing,
    claim_of,
    holds_hparams,
    may_be_a_chart_line,
    placing,
    placing_by_name,
)
from bridge.formats.events.trainings import trainings_in
from bridge.formats.frameworks.lightning import HPARAMS
from bridge.model import Facts, Series
from bridge.model.settings import settings_of
from bridge.parsing import assignments, hints
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode
from bridge.support.words import listed

FORMAT = "tensorboard"
_LONGEST_VALUE = 1000


class TensorBoard(Adapter):
    patterns = ("*.tfevents.*", "*.tfevents")
    reads_beginnings = True

    def claim(self, file: File) -> Claim | Refusal | None:
        return _refusal(file) or (None if may_be_a_chart_line(file) else claim_of(file))

    def recognise(self, file: File) -> Claim | Refusal | None:
        return _refusal(file) or claim_of(file)

    def read(self, file: File) -> Facts:
        events = read_events(file)
        place = placing(file)
        *earlier, facts = (_with_relations(_facts(file, one, place), file) for one in trainings_in(events))
        facts.earlier = earlier
        for training in (*earlier, facts):
            training.gauges = frameworks.GAUGES
            if training.params:
                for framework in frameworks.ALL:
                    framework.with_arguments(training)
        return facts


def _refusal(file: File) -> Refusal | None:
    return next(filter(None, (one.refuse(file) for one in frameworks.EVENTS)), None)


def _facts(file: File, events: Events, place: Placing) -> Facts:
    # Keras' `train` and `validation` go before every tag, as in TensorBoard. Any other prefix is not repeated.
    prefixes_once = place != placing_by_name(file.folder)

    def placed(tag: str) -> str:
        return ("" if prefixes_once and tag.startswith(place.prefix) else place.prefix) + tag + place.suffix

    def named(series: Series) -> Series:
        return series.but(key=placed(series.key), chart_key=placed(series.key), step_key="global_step")

    facts = Facts(format=FORMAT, series=list(map(named, events.scalars)), abandoned=list(map(named, events.purged)))
    events = replace(events)  # a copy, as its settings and texts are replaced below
    text_tags = set(events.texts)
    taken = _take_settings(events)
    if framework := next((one for one in frameworks.EVENTS if one.fits(file, events)), None):
        facts = framework.adapt(facts, events)
    in_params = text_tags - events.texts.keys()  # a framework takes out the texts that it has read
    if events.settings and not facts.params:
        facts.params, facts.rank, in_params = events.settings, -1, in_params | taken
    facts.attachments = [replace(one, key=placed(one.key)) for tag, one in events.media if tag not in in_params]
    if events.hparams and HPARAMS not in file.folder.names:
        facts.derived_params = events.hparams | facts.derived_params
    facts.stream, facts.session = file.folder.path, place.session.path
    facts.restarts_at, facts.started = events.restarts_at, events.started
    facts.makes_run = bool(facts.series or facts.params or events.hparams)
    facts.warnings += events.warnings
    if events.counted_on:
        facts.steps_counted = True
        facts.notes.append(f"the step of {events.counted_on} starts again with each epoch, so it is counted on")
    if skipped := sorted(events.other_tags):
        facts.notes.append(f"left out summaries of a kind that is not read, such as audio: {listed(skipped, 3)}")
    return facts


def _with_relations(facts: Facts, file: File) -> Facts:
    """Marks the file as a trial of its own, or as one split of a run, as in `exp_val` beside `exp_train`."""
    folder = file.folder
    if holds_hparams(folder) and facts.derived_params:
        facts.trial = ", ".join(f"{name}={value}" for name, value in sorted(settings_of(facts.derived_params).items()))
    elif facts.session == folder.path and (split := hints.split_of_folder(folder.name, folder.parent.names)):
        others = [word for word in hints.words(folder.name) if word not in hints.SPLITS]
        facts.part, facts.session = split, posixpath.join(folder.parent.path, " ".join(["*", *others]))
    return facts


def _take_settings(events: Events) -> set[str]:
    """Fills in `events.settings` from the text summaries, and returns the tags that went into them.

    Settings are a table or a dump under one tag, or one line under each argument's own tag. A text that changes during
    the training is a model's output, and no setting.
    """
    texts = {tag: decode(text).strip() for tag, text in events.texts.items() if tag not in events.changing_texts}
    found: dict[str, dict[str, Any]] = {}
    single: dict[str, dict[str, Any]] = {}
    for tag, text in texts.items():
        name = tag.removesuffix("/text_summary")
        group, _, last = name.rpartition("/")
        is_named_settings = hints.has(last, hints.SETTINGS)
        whole = assignments.settings_in(text) if is_named_settings else assignments.markdown_table(text)
        if whole and (is_named_settings or any(map(hints.is_hyperparameter, whole))):
            found[tag] = whole
        elif "\n" not in text and len(text) <= _LONGEST_VALUE:
            single[tag] = {last if hints.has(group, hints.SETTINGS) else name: assignments.literal(text)}
    # Sentences that a model wrote are single lines too, but among arguments there are numbers.
    numbers = [name for pair in single.values() for name, value in pair.items() if type(value) in (int, float)]
    if len(numbers) > 1 or any(map(hints.is_hyperparameter, numbers)):
        found |= single
    with contextlib.suppress(FormatError):
        events.settings = flatten({name: value for settings in found.values() for name, value in settings.items()})
        return set(found)
    return set()
