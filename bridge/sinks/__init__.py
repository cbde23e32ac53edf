"""One sink per tracker. Knows no format."""

from bridge.sinks.base import Destination, Limits, NewRun, RemoteRun, Sink, Update

__all__ = ["Destination", "Limits", "NewRun", "RemoteRun", "Sink", "Update"]
