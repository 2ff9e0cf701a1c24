"""The table of rules as a whole."""

from pathlib import Path

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxflops import ModelError
from onnxflops._graph.shape_rules import SHAPE_RULES
from onnxflops._ir.graph import MICROSOFT, ONNX_ML
from onnxflops._ops import RULES, catalog, weights

ONNX_OPS = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
RUNTIME_OPS = {(schema.domain, schema.name) for schema in get_all_operator_schema()}
ONNX_RULES = {key for key in RULES if key[0] in ("", ONNX_ML, MICROSOFT)}


def test_every_standard_op_has_a_rule():
    assert {op for domain, op in ONNX_OPS - ONNX_RULES if not domain} == set()


def test_only_trees_lack_a_rule_among_the_classical_ops():
    missing = {op for domain, op in ONNX_OPS - ONNX_RULES if domain == ONNX_ML}
    assert missing == {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}


def test_no_table_names_an_op_that_does_not_exist():
    assert (ONNX_RULES | set(weights._PARAMETERS)) - ONNX_OPS - RUNTIME_OPS == {("", "Erfc")}  # from tf2onnx


def test_every_priced_op_that_onnx_does_not_know_has_a_shape_rule():
    assert ONNX_RULES - ONNX_OPS - set(SHAPE_RULES) == set()


def test_every_rule_states_its_formula():
    assert [rule.op for rule in catalog.entries(None) if not rule.description] == []


@pytest.mark.parametrize(
    "name, domains", [("gelu", ["", MICROSOFT]), ("com.microsoft::GELU", [MICROSOFT]), ("LinearRegressor", [ONNX_ML])]
)
def test_lookup(name, domains):
    assert [rule.domain for rule in catalog.entries(name) if (rule.domain, rule.op) in ONNX_RULES] == domains


def test_an_unknown_op_gets_close_matches():
    with pytest.raises(ModelError, match="Did you mean ConvTranspose"):
        catalog.entries("convtranspos")


def test_the_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "ops.md"
    assert page.read_text(encoding="utf-8") == catalog.markdown(), "run: onnxflops ops --format markdown > docs/ops.md"
