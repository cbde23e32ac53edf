"""The contract suite, for any package that has a sink. Needs pytest; docs/plugins.md shows its use."""

import pytest

pytest.register_assert_rewrite("bridge.testing.contract", "bridge.testing.harness")

from bridge.testing.contract import SinkContract  # noqa: E402
from bridge.testing.faults import FaultySink  # noqa: E402
from bridge.testing.memory import MemorySink  # noqa: E402

__all__ = ["FaultySink", "MemorySink", "SinkContract"]
