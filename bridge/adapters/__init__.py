"""The Adapter protocol, and the installed adapters. The built-in ones are in `formats/`."""

from bridge.adapters.base import Adapter, Claim, Refusal, Role

__all__ = ["Adapter", "Claim", "Refusal", "Role"]
