"""Importing this package registers every shape rule."""

from onnxflops._graph.shape_rules import classical, microsoft, runtime_extras, standard  # noqa: F401
from onnxflops._graph.shape_rules.registry import SHAPE_RULES

__all__ = ["SHAPE_RULES"]
