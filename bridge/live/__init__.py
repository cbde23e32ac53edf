"""A tracker that is up, as a source. Its runs are recorded runs that are listed and loaded over the network."""

from __future__ import annotations

from bridge.live.base import Choice, Tracker

__all__ = ["Choice", "Tracker", "tracker_at"]


def tracker_at(path: str, choice: Choice) -> Tracker | None:
    """None for a path that names no tracker. The imports wait, since few commands need them."""
    if path.startswith(("mlflow+http://", "mlflow+https://")):
        from bridge.live.mlflow_server import MlflowServer

        return MlflowServer(path, choice)
    if path.startswith("wandb://"):
        from bridge.live.wandb_project import WandbProject

        return WandbProject(path, choice)
    return None
