"""Keep the frameworks' warnings from the user for the length of a call."""

from onnxflops_converters.common.guest import as_guest as quiet

__all__ = ["quiet"]
