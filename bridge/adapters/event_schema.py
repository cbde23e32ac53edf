"""The few fields of TensorBoard's protobuf messages that matter here, declared at run time."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_PACKAGE = "runbridge_events"
# Text is declared as bytes, so that invalid UTF-8 does not fail a whole event. `*` marks a repeated field.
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
    return _message_classes()[f"{_PACKAGE}.{name}"]


@cache
def _message_classes() -> Any:
    field_type = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}.proto", package=_PACKAGE, syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = schema.message_type.add(name=message_name)
        for field_number, declaration in fields.items():
            kind, field_name = declaration.lstrip("*").split()
            label = field_type.LABEL_REPEATED if declaration.startswith("*") else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=field_number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([schema])
