"""CleanRL: one event file, with its arguments as a Markdown table. Every step is one in the environment."""

from __future__ import annotations

from bridge.formats.events.decoder import Events
from bridge.formats.framework import EventFiles, Framework
from bridge.formats.spellings import comparison_tags
from bridge.model import Facts


def _adapt(facts: Facts, events: Events) -> Facts:
    facts.tags |= comparison_tags(events.settings, dataset=("env_id", "gym_id"))
    return facts


FRAMEWORK = Framework(events=EventFiles(lambda file, events: "hyperparameters/text_summary" in events.texts, _adapt))
