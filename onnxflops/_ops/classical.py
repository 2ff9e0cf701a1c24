"""The ai.onnx.ml ops. Tree ensembles have no rule: their work is the length of a path that the data chooses."""

from __future__ import annotations

from math import comb, prod

from onnxflops._onnx.validity import misfit
from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.declarations import declare_free, declare_pointwise
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, NOTHING, TRANSCENDENTAL, UnitCost, power
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import ONNX_ML, Node
from onnxflops_ir.record import Facts, OutputTypes, declare, op


def rows(node: Node) -> int:
    return prod(node.inputs[0].shape[:-1])


def class_count(node: Node) -> int:
    labels = (node.attribute(f"classlabels_{kind}", []) for kind in ("strings", "ints", "int64s"))
    return max(map(len, labels))


def _classified(node: Node, scores: int) -> OutputTypes:
    label = "string" if node.attribute("classlabels_strings") else "int64"
    return [((rows(node),), label), ((rows(node), scores), "float32")]


def _as_floats(node: Node) -> OutputTypes:
    return [(node.inputs[0].shape, "float32")]


def _vectorized(node: Node) -> OutputTypes:
    first = node.inputs[0].shape
    return [((first[0] if len(first) > 1 else 1, sum(node.attribute("inputdimensions"))), "float32")]


def _linear_targets(node: Node) -> OutputTypes:
    targets = node.attribute("targets", 1)
    features = len(node.attribute("coefficients")) // targets
    if node.inputs[0].shape[-1] != features:
        raise misfit(node, f"the coefficients are fixed to {features:,} features")
    return [((rows(node), targets), "float32")]


def _targets(node: Node) -> OutputTypes:
    return [((rows(node), node.attribute("n_targets", 1)), "float32")]


def _svm_classes(node: Node) -> OutputTypes:
    classes = class_count(node)
    one_against_one = any(node.attribute("vectors_per_class", [])) and not node.attribute("prob_a")
    return _classified(node, comb(classes, 2) if one_against_one and classes > 2 else classes)


_FITTED: Facts = {
    "domain": ONNX_ML,
    "weight_attributes": ("coefficients", "intercepts", "support_vectors", "rho", "offset", "scale"),
}

declare_free("CastMap", "CategoryMapper", "DictVectorizer", "LabelEncoder", "OneHotEncoder", "ZipMap", domain=ONNX_ML)
declare_free("ArrayFeatureExtractor", domain=ONNX_ML, weights=(0,))
declare_free("FeatureVectorizer", domain=ONNX_ML, shape=_vectorized)
declare_pointwise("Binarizer", work=COMPARISON, family="elementwise", domain=ONNX_ML)
declare_pointwise("Imputer", work=COMPARISON, family="elementwise", domain=ONNX_ML, shape=like_input)
declare_pointwise("Scaler", work=2 * ARITHMETIC, family="normalization", shape=_as_floats, **_FITTED)
declare("TreeEnsembleRegressor", domain=ONNX_ML, shape=_targets)
declare("TreeEnsembleClassifier", domain=ONNX_ML, shape=lambda node: _classified(node, class_count(node)))

_TRANSFORMS = {"SOFTMAX": SOFTMAX, "SOFTMAX_ZERO": SOFTMAX, "LOGISTIC": TRANSCENDENTAL, "PROBIT": TRANSCENDENTAL}


@op("Normalizer", family="normalization", domain=ONNX_ML, shape=_as_floats)
def normalizer(node: Node) -> Cost:
    """3 per element for the L1 and L2 norms, as LpNormalization, and 2 for the maximum."""
    norms = {"L1": COMPARISON + ARITHMETIC, "L2": 2 * ARITHMETIC}
    return (norms.get(node.attribute("norm"), COMPARISON) + ARITHMETIC).on(elements=node.inputs[0].size)


@op("LinearClassifier", family="matmul", like=_FITTED)
@op("LinearRegressor", family="matmul", like=_FITTED, shape=_linear_targets)
def linear_model(node: Node) -> Cost:
    """Per row, 1 MAC per coefficient, the transform of each score, and (classes − 1) comparisons for a label."""
    scores = node.outputs[-1].size
    transform = _TRANSFORMS.get(node.attribute("post_transform"), NOTHING).on(scores=scores)
    label = (max(class_count(node) - 1, 0) * COMPARISON).on(labels=rows(node))
    return macs(rows=rows(node), coefficients=len(node.attribute("coefficients"))) + transform + label


@op("SVMClassifier", family="matmul", like=_FITTED, shape=_svm_classes)
@op("SVMRegressor", family="matmul", like=_FITTED, shape=_targets)
def support_vector_machine(node: Node) -> Cost:
    """As a linear model, plus, per row and support vector, 1 MAC per feature and the kernel function. Probabilities
    add 3 per pair of classes; the iterations that couple them are not charged.
    """
    features = node.inputs[0].shape[-1]
    vectors = len(node.attribute("support_vectors", [])) // features
    kernels = macs(rows=rows(node), support_vectors=vectors, features=features)
    kernels += _kernel(node, features).on(rows=rows(node), support_vectors=vectors)
    pairs = comb(class_count(node), 2) if node.attribute("prob_a") else 0
    return kernels + linear_model(node) + (2 * ARITHMETIC + TRANSCENDENTAL).on(rows=rows(node), class_pairs=pairs)


def _kernel(node: Node, features: int) -> UnitCost:
    """Beyond the product. Gamma and the constant term fold into it."""
    match node.attribute("kernel_type"):
        case "RBF":
            return features * ARITHMETIC + TRANSCENDENTAL
        case "SIGMOID":
            return TRANSCENDENTAL
        case "POLY":
            return power(node.attribute("kernel_params")[2])
    return NOTHING
