"""Pin a model's declared inputs to fixed shapes, from what the user gave. One set of rules for every format."""

from onnxflops_converters.common.inputs.model import DeclaredInput, GivenShape, InputRequest, Pinned, find_input
from onnxflops_converters.common.inputs.pinning import pin_inputs
from onnxflops_converters.common.inputs.wording import describe_inputs, format_shape
from onnxflops_ir.network import Input

__all__ = [
    "DeclaredInput",
    "GivenShape",
    "Input",
    "InputRequest",
    "Pinned",
    "describe_inputs",
    "find_input",
    "format_shape",
    "pin_inputs",
]
