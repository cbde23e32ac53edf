"""TensorBoard event files: what their tags mean for a run."""

from __future__ import annotations

import posixpath
from dataclasses import replace

from bridge.adapters import event_folders, frameworks
from bridge.adapters.base import Adapter, Claim, Refusal
from bridge.adapters.event_folders import Placing
from bridge.adapters.event_texts import take_settings
from bridge.adapters.event_trainings import trainings_in
from bridge.adapters.events import Events, read_events
from bridge.adapters.frameworks.lightning import HPARAMS
from bridge.model import Facts, Series
from bridge.model.settings import settings_of
from bridge.parsing import hints
from bridge.parsing.files import File
from bridge.support.words import listed

FORMAT = "tensorboard"


class TensorBoard(Adapter):
    patterns = ("*.tfevents.*", "*.tfevents")
    reads_beginnings = True

    def claim(self, file: File) -> Claim | Refusal | None:
        return _refusal(file) or (None if event_folders.may_be_a_chart_line(file) else event_folders.claim_of(file))

    def recognise(self, file: File) -> Claim | Refusal | None:
        return _refusal(file) or event_folders.claim_of(file)

    def read(self, file: File) -> Facts:
        events = read_events(file)
        placing = event_folders.placing(file)
        *earlier, facts = (_with_relations(_facts(file, one, placing), file) for one in trainings_in(events))
        facts.earlier = earlier
        for training in (*earlier, facts):
            training.gauges = frameworks.GAUGES
            if training.params:
                for framework in frameworks.ALL:
                    framework.with_arguments(training)
        return facts


def _refusal(file: File) -> Refusal | None:
    return next(filter(None, (one.refuse(file) for one in frameworks.EVENTS)), None)


def _facts(file: File, events: Events, placing: Placing) -> Facts:
    # As in TensorBoard's own view of Keras' folders, their names go before any tag.
    prefixes_once = placing != event_folders.placing_by_name(file.folder)

    def placed(tag: str) -> str:
        return ("" if prefixes_once and tag.startswith(placing.prefix) else placing.prefix) + tag + placing.suffix

    def named(series: Series) -> Series:
        return series.but(key=placed(series.key), chart_key=placed(series.key), step_key="global_step")

    facts = Facts(format=FORMAT, series=list(map(named, events.scalars)), abandoned=list(map(named, events.purged)))
    events = replace(events)  # a copy, as its settings and texts are replaced below
    text_tags = set(events.texts)
    taken = take_settings(events)
    if framework := next((one for one in frameworks.EVENTS if one.fits(file, events)), None):
        facts = framework.adapt(facts, events)
    in_params = text_tags - events.texts.keys()  # a framework takes out the texts that it has read
    if events.settings and not facts.params:
        facts.params, facts.rank, in_params = events.settings, -1, in_params | taken
    facts.attachments = [replace(one, key=placed(one.key)) for tag, one in events.media if tag not in in_params]
    if events.hparams and HPARAMS not in file.folder.names:
        facts.derived_params = events.hparams | facts.derived_params
    facts.stream, facts.session = file.folder.path, placing.session.path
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
    if event_folders.holds_hparams(folder) and facts.derived_params:
        facts.trial = ", ".join(f"{name}={value}" for name, value in sorted(settings_of(facts.derived_params).items()))
    elif facts.session == folder.path and (split := hints.split_of_folder(folder.name, folder.parent.names)):
        others = [word for word in hints.words(folder.name) if word not in hints.SPLITS]
        facts.part, facts.session = split, posixpath.join(folder.parent.path, " ".join(["*", *others]))
    return facts
