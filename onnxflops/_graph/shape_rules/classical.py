"""The ai.onnx.ml ops whose shapes ONNX does not infer."""

from __future__ import annotations

from math import comb, prod

from onnxflops._graph.shape_checks import misfit
from onnxflops._graph.shape_rules.borrow import like_input
from onnxflops._graph.shape_rules.registry import OutputTypes, shape_rule
from onnxflops._ir.graph import ONNX_ML, Node

shape_rule("Imputer", domain=ONNX_ML)(like_input)


def rows(node: Node) -> int:
    return prod(node.inputs[0].shape[:-1])


def class_count(node: Node) -> int:
    labels = (node.attribute(f"classlabels_{kind}", []) for kind in ("strings", "ints", "int64s"))
    return max(map(len, labels))


def _classified(node: Node, scores: int) -> OutputTypes:
    label = "string" if node.attribute("classlabels_strings") else "int64"
    return [((rows(node),), label), ((rows(node), scores), "float32")]


@shape_rule("Normalizer", "Scaler", domain=ONNX_ML)
def as_floats(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, "float32")]


@shape_rule("FeatureVectorizer", domain=ONNX_ML)
def feature_vectorizer(node: Node) -> OutputTypes:
    first = node.inputs[0].shape
    return [((first[0] if len(first) > 1 else 1, sum(node.attribute("inputdimensions"))), "float32")]


@shape_rule("LinearRegressor", domain=ONNX_ML)
def linear_regressor(node: Node) -> OutputTypes:
    targets = node.attribute("targets", 1)
    features = len(node.attribute("coefficients")) // targets
    if node.inputs[0].shape[-1] != features:
        raise misfit(node, f"the coefficients are fixed to {features:,} features")
    return [((rows(node), targets), "float32")]


@shape_rule("SVMRegressor", "TreeEnsembleRegressor", domain=ONNX_ML)
def regressor(node: Node) -> OutputTypes:
    return [((rows(node), node.attribute("n_targets", 1)), "float32")]


@shape_rule("TreeEnsembleClassifier", domain=ONNX_ML)
def tree_classifier(node: Node) -> OutputTypes:
    return _classified(node, class_count(node))


@shape_rule("SVMClassifier", domain=ONNX_ML)
def svm_classifier(node: Node) -> OutputTypes:
    classes = class_count(node)
    one_against_one = any(node.attribute("vectors_per_class", [])) and not node.attribute("prob_a")
    return _classified(node, comb(classes, 2) if one_against_one and classes > 2 else classes)
