"""rsl_rl and Isaac Lab: event files by iteration, with `params/env.yaml` and `params/agent.yaml`."""

from __future__ import annotations

from bridge.formats.events.decoder import Events
from bridge.formats.framework import Document, EventFiles, Framework, SettingsFile, with_step_key
from bridge.model import Facts
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten


def _wrote(file: File, events: Events) -> bool:
    return any(series.key.endswith(("/mean_reward/time", "/mean_episode_length/time")) for series in events.scalars)


def _adapt(facts: Facts, events: Events) -> Facts:
    """A tag that ends in `/time` has the seconds since the process began as its step."""
    return with_step_key(facts, lambda series: "seconds" if series.key.endswith("/time") else series.step_key)


def _agent(file: File, settings: Document) -> Facts:
    """It outranks `env.yaml`, which has a seed and a device too."""
    return Facts(format="isaac-lab", params=flatten(settings), rank=-1)


FRAMEWORK = Framework(
    settings=SettingsFile(lambda file, settings: file.path.endswith("/params/agent.yaml"), _agent),
    events=EventFiles(_wrote, _adapt),
)
