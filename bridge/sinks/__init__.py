"""One sink per tracker. Knows no format."""

from bridge.sinks.base import Destination, Handover, Limits, Lineage, NewRun, RemoteRun, Sink, Update

__all__ = ["Destination", "Handover", "Limits", "Lineage", "NewRun", "RemoteRun", "Sink", "Update"]
