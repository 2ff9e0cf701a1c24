"""Shape rules of our own, for ops that ONNX's inference does not know or gets wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxflops._ir.graph import Node, Shape

# The shape and data type of each output, in order. Outputs past the end of the list, or with None, stay unknown.
OutputTypes = Sequence[tuple[Shape | None, str]]
ShapeRule = Callable[[Node], OutputTypes | None]  # None leaves the node to ONNX's inference

SHAPE_RULES: dict[tuple[str, str], ShapeRule] = {}


def shape_rule(*ops: str, domain: str = "") -> Callable[[ShapeRule], ShapeRule]:
    """Register a rule. It may read `Tensor.shape` freely: an unknown one leaves the outputs unknown."""

    def register(infer: ShapeRule) -> ShapeRule:
        for op in ops:
            if (domain, op) in SHAPE_RULES:
                raise ValueError(f"{domain}::{op} already has a shape rule")
            SHAPE_RULES[domain, op] = infer
        return infer

    return register
