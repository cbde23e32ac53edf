"""CleanRL: one event file, with its arguments as a Markdown table. Every step is one in the environment."""

from __future__ import annotations

from bridge.adapters.events import Events
from bridge.adapters.framework import EventFiles, Framework
from bridge.adapters.tags import comparison_tags
from bridge.model import Facts


def _adapt(facts: Facts, events: Events) -> Facts:
    facts.tags |= comparison_tags(events.settings, dataset=("env_id", "gym_id"))
    return facts


FRAMEWORK = Framework(events=EventFiles(lambda file, events: "hyperparameters/text_summary" in events.texts, _adapt))
