"""One adapter per format. Knows no tracker."""

from bridge.adapters.base import Adapter, Claim, Role

__all__ = ["Adapter", "Claim", "Role"]
