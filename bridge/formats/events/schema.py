"""The few fields of TensorBoard's protobuf messages that matter here."""

from __future__ import annotations

from functools import cache
from typing import Any

from bridge.parsing.protobufs import message_classes

# Text is declared as bytes, so that invalid UTF-8 does not fail a whole event.
_MESSAGES = {
    "Event": {1: "double wall_time", 2: "int64 step", 5: "Summary summary", 7: "SessionLog session_log"},
    "SessionLog": {1: "int32 status"},
    "Summary": {1: "*Value value"},
    "Value": {
        1: "bytes tag",
        2: "float simple_value",
        4: "Image image",
        5: "bytes histogram",
        8: "Tensor tensor",
        9: "Metadata metadata",
    },
    "Image": {4: "bytes encoded"},
    "Histogram": {1: "double min", 2: "double max", 6: "*double right_edges", 7: "*double counts"},
    "Shape": {2: "*Dimension dimensions"},
    "Dimension": {1: "int64 size"},
    "Metadata": {1: "PluginData plugin_data"},
    "PluginData": {1: "bytes plugin_name", 2: "bytes content"},
    "Tensor": {
        1: "int32 dtype",
        2: "Shape shape",
        4: "bytes tensor_content",
        5: "*float float_val",
        6: "*double double_val",
        7: "*int32 int_val",
        8: "*bytes string_val",
        10: "*int64 int64_val",
        13: "*int32 half_val",
    },
    # Parsing many events as one message merges them, which turns each of these fields into a column.
    "Events": {1: "*double wall_time", 2: "*int64 step", 5: "Summaries summary"},
    "Summaries": {1: "Values value"},
    "Values": {1: "*bytes tag", 2: "*float simple_value"},
    "RawSummaries": {5: "*bytes summary"},
    # For a tensor's bytes as they are in the file.
    "RawEvent": {5: "RawSummary summary"},
    "RawSummary": {1: "*RawValue value"},
    "RawValue": {1: "bytes tag", 8: "bytes tensor"},
    "Hparams": {3: "SessionStart session_start_info"},
    "SessionStart": {1: "*Hparam hparams"},
    "Hparam": {1: "bytes name", 2: "HparamValue value"},
    "HparamValue": {2: "double number", 3: "bytes text", 4: "bool flag"},
}


def message_class(name: str) -> Any:
    return _message_classes()[name]


@cache
def _message_classes() -> dict[str, Any]:
    return message_classes("runbridge_events", _MESSAGES)
