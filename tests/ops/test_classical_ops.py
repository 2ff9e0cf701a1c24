"""The ai.onnx.ml ops, on 5 rows of 4 features. A row is the node, its MACs and its other operations."""

from ops.one_node import Op, assert_cost, assert_outputs_as_run, cases


def ml(op, **attributes):
    return Op(f"ai.onnx.ml::{op}", (5, 4), outputs=2 if "Classifier" in op else 1, **attributes)


def weights(count):
    return [0.5] * count


SVM = {"kernel_params": [1.0, 0.0, 3.0], "support_vectors": weights(8 * 4)}
FOUR_CLASSES = {
    "classlabels_ints": [0, 1, 2, 3],
    "vectors_per_class": [2] * 4,
    "coefficients": weights(3 * 8),
    "rho": weights(6),
    **SVM,
}
ROWS = {
    "scaler": (ml("Scaler", offset=weights(4), scale=weights(4)), 0, 20 * 2),
    "normalizer": (ml("Normalizer", norm="L2"), 0, 20 * 3),
    "imputer": (ml("Imputer", imputed_value_floats=weights(4)), 0, 20),
    "vectorizer": (ml("FeatureVectorizer", inputdimensions=[6]), 0, 0),
    "regression": (ml("LinearRegressor", coefficients=weights(8), intercepts=weights(2), targets=2), 5 * 2 * 4, 0),
    "logistic regression": (
        ml("LinearClassifier", coefficients=weights(12), intercepts=weights(3), classlabels_ints=[0, 1, 2],
           post_transform="SOFTMAX"),
        5 * 3 * 4, 5 * (3 * 5 + 2),
    ),
    "rbf regression": (
        ml("SVMRegressor", kernel_type="RBF", n_supports=8, coefficients=weights(8), rho=[0.0], **SVM),
        5 * 8 * (4 + 1), 5 * 8 * (4 + 1),
    ),
    "cubic classifier": (ml("SVMClassifier", kernel_type="POLY", **FOUR_CLASSES), 5 * 8 * (4 + 3), 5 * (8 * 2 + 3)),
    "classifier with probabilities": (
        ml("SVMClassifier", prob_a=weights(6), prob_b=weights(6), **FOUR_CLASSES), 5 * 8 * (4 + 3), 5 * (6 * 3 + 3)
    ),
}  # fmt: skip


@cases("op, macs, others", ROWS)
def test_cost_and_outputs(op, macs, others):
    assert_outputs_as_run(op, assert_cost(op, macs, others))


def test_what_was_fitted_are_parameters():
    totals = {name: op.count().totals for name, (op, *_) in ROWS.items()}
    fitted = {"scaler": 4 + 4, "normalizer": 0, "logistic regression": 12 + 3, "rbf regression": 8 * 4 + 8 + 1}
    for name, size in fitted.items():
        assert (totals[name].params, totals[name].memory.weight_bytes) == (size, 4 * size)


def test_trees_are_listed_as_uncounted_but_keep_their_shapes():
    nodes = dict.fromkeys(["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"], (0,))
    leaf = {f"nodes_{name}": value for name, value in (nodes | {"modes": ["LEAF"], "values": [0.0]}).items()}
    targets = {"target_treeids": [0], "target_nodeids": [0], "target_ids": [1], "target_weights": [1.0]}
    op = ml("TreeEnsembleRegressor", n_targets=2, **leaf, **targets)
    report = op.count()
    assert report.certainty == "lower_bound"
    assert "TreeEnsembleRegressor" in report.uncounted[0].op
    assert_outputs_as_run(op, report)
