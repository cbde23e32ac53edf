"""Declares protobuf messages at run time, so that no generated code and no framework is needed to read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def message_classes(package: str, messages: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    """Each field is given by its number as `"kind name"`, with a `*` before a repeated one."""
    field_type = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
    for message_name, fields in messages.items():
        message = schema.message_type.add(name=message_name)
        for field_number, declaration in fields.items():
            kind, field_name = declaration.lstrip("*").split()
            label = field_type.LABEL_REPEATED if declaration.startswith("*") else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=field_number, label=label)
            if kind in messages:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([schema])
    return {name: classes[f"{package}.{name}"] for name in messages}
