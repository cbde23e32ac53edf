"""OpenAI Baselines: `progress.csv`. Its monitor files are those of Stable-Baselines3."""

from __future__ import annotations

from bridge.formats.framework import Framework, Table

# Each algorithm has a name of its own for the steps in the environment.
_STEPS = ("misc/total_timesteps", "total_timesteps", "timestepssofar", "total/steps")

FRAMEWORK = Framework(
    table=Table(
        "baselines",
        fits=lambda file, columns: file.name.startswith("progress") and any(one.lower() in _STEPS for one in columns),
        steps=_STEPS,
    )
)
