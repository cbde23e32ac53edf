"""Finds a training's arguments among an event file's text summaries."""

from __future__ import annotations

import contextlib
from typing import Any

from bridge.adapters.events import Events
from bridge.errors import FormatError
from bridge.parsing import assignments, hints
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode

_LONGEST_VALUE = 1000


def take_settings(events: Events) -> set[str]:
    """Fills in `events.settings`, and returns the tags that went into them.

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
