"""One sink per tracker. Knows no format."""

from bridge.sinks.base import Destination, Limits, Lineage, NewRun, RemoteRun, Sink, Update

__all__ = ["Destination", "Limits", "Lineage", "NewRun", "RemoteRun", "Sink", "Update"]
