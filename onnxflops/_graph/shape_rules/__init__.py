"""Importing this package registers every shape rule."""

from onnxflops._graph.shape_rules import standard  # noqa: F401
from onnxflops._graph.shape_rules.registry import SHAPE_RULES

__all__ = ["SHAPE_RULES"]
