"""The contract suites, for any package with an adapter or a sink. Needs pytest; docs/extending.md shows their use."""

import pytest

pytest.register_assert_rewrite("bridge.testing.adapter_contract", "bridge.testing.contract", "bridge.testing.harness")

from bridge.testing.adapter_contract import AdapterContract  # noqa: E402
from bridge.testing.contract import SinkContract  # noqa: E402
from bridge.testing.faults import FaultySink  # noqa: E402
from bridge.testing.memory import MemorySink  # noqa: E402

__all__ = ["AdapterContract", "FaultySink", "MemorySink", "SinkContract"]
