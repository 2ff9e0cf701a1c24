"""Read a custom operator's options: a FlexBuffer map, or for a Flex op TensorFlow's NodeDef."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

from flatbuffers import flexbuffers
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from onnxflops_converters.tflite.model import Operator

# The fields of NodeDef that hold plain attributes. Declaring them saves importing TensorFlow.
_NODE_DEF = """
name: "node.proto"
message_type { name: "Node" field { name: "attr" number: 5 label: LABEL_REPEATED type_name: "Entry" } }
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Values" }
}
message_type {
  name: "Values"
  field { name: "list" number: 1 type_name: "Values" }
  field { name: "s" number: 2 label: LABEL_REPEATED type: TYPE_BYTES }
  field { name: "i" number: 3 label: LABEL_REPEATED type: TYPE_INT64 }
  field { name: "f" number: 4 label: LABEL_REPEATED type: TYPE_FLOAT }
  field { name: "b" number: 5 label: LABEL_REPEATED type: TYPE_BOOL }
  field { name: "type" number: 6 label: LABEL_REPEATED type: TYPE_INT32 }
}
"""
_UNREADABLE = (struct.error, message.DecodeError, ValueError, TypeError, LookupError, AssertionError, RecursionError)


def parse(operator: Operator) -> dict[str, Any]:
    """The options by name; none if they are in a format of the operator's own."""
    try:
        root = flexbuffers.GetRoot(operator.custom_options)
        if not operator.is_flex:
            return dict(root.Value) if root.IsMap else {}
        node_def = _node_class().FromString(bytes(root.AsVector[1].AsStringBytes))
    except _UNREADABLE:  # how the two libraries meet bytes of another format
        return {}
    return _attributes(node_def)


def _attributes(node_def: Any) -> dict[str, Any]:
    attributes = {}
    for entry in node_def.attr:
        is_list = entry.value.HasField("list")
        for field, stored in (entry.value.list if is_list else entry.value).ListFields():
            if field.name == "list":  # in a list, which TensorFlow never writes
                continue
            items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in stored]
            attributes[entry.key] = items if is_list else items[0]
    return attributes


@cache
def _node_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_NODE_DEF, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Node"))
