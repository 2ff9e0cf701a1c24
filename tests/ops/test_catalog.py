"""The table of rules as a whole."""

from pathlib import Path
from typing import get_args

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxflops import ModelError
from onnxflops._onnx.load import NCHWC
from onnxflops._ops import catalog
from onnxflops_ir.graph import MICROSOFT, ONNX_ML
from onnxflops_ir.record import OPS, Family, declare

ONNX_OPS = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
RUNTIME_OPS = {(schema.domain, schema.name) for schema in get_all_operator_schema()}
ONNX_RULES = {key for key, record in OPS.complete().items() if record.price and key[0] in ("", ONNX_ML, MICROSOFT)}


def test_every_standard_op_has_a_rule():
    assert {op for domain, op in ONNX_OPS - ONNX_RULES if not domain} == set()


def test_only_trees_lack_a_rule_among_the_classical_ops():
    missing = {op for domain, op in ONNX_OPS - ONNX_RULES if domain == ONNX_ML}
    assert missing == {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}


# onnxruntime's ops that have no price, by the reason.
LEFT_OUT = {
    "holds a whole model or a search": "BeamSearch EPContext GreedySearch Sampling Snpe WhisperBeamSearch",
    "steers decoding or training": """BifurcationDetector BitmaskBiasDropout BitmaskDropout ConvStateReplay
        DynamicTimeWarping GatedDeltaNetStateReplay IsAllFinite Mamba2Verify NGramRepeatBlock
        SpeculativePrefixCommit""",
    "attends to keys that an indexer selects": """DynamicSparseAttention PackedSparseAttentionIndexer
        PackedSparseAttentionIndexerMerge SparseAttentionIndexer SparsePagedAttention""",
    "belongs to one family of models": """BranchwiseRMSNorm DecoderAttention EngramGate GatedRelativePositionBias
        HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix LongformerAttention MoEGroupRouter
        NGramHashMapping RMSNormRotary RouterGateUpProj VarlenNGramHashMapping""",
    "has a storage format of its own": """DequantizeBFP DequantizeWithOrder GatherPacked MatMulFpQ4 MatMulPacked
        MoEPacked QOrderedAttention QOrderedGelu QOrderedLayerNormalization QOrderedLongformerAttention QOrderedMatMul
        QuantizeBFP QuantizeWithOrder SparseToDenseMatMul""",
    "is old or rare": """AttnLSTM ComplexMul ComplexMulConj ConvTransposeWithDynamicPads Crop DynamicSlice GRUUnit
        GivenTensorFill Inverse Irfft MulInteger MurmurHash3 Pad Range ReduceSumInteger Rfft SampleOp Tokenizer
        TorchEmbedding UnfoldTensor Unique WordConvEmbedding""",
    "is a TensorRT plugin": """DisentangledAttention_TRT EfficientNMS_TRT MultilevelCropAndResize_TRT
        PyramidROIAlign_TRT""",
}
# They become ordinary ops before the count; see test_blocked_layout.py.
UNBLOCKED = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"


def test_every_op_of_onnxruntime_is_priced_or_knowingly_left_out():
    # The last domain is what a graph becomes inside a provider for a GPU or a phone.
    unpriced = {key for key in RUNTIME_OPS - ONNX_OPS - ONNX_RULES if key[0] != "com.ms.internal.nhwc"}
    assert {op for domain, op in unpriced if domain == NCHWC} == set(UNBLOCKED.split())
    assert {op for domain, op in unpriced if domain != NCHWC} == set(" ".join(LEFT_OUT.values()).split())


def test_no_record_names_an_op_that_does_not_exist():
    recorded = {key for key in OPS.complete() if key[0] in ("", ONNX_ML, MICROSOFT)}
    assert recorded - ONNX_OPS - RUNTIME_OPS == {("", "Erfc")}  # from tf2onnx


def test_every_priced_op_that_onnx_does_not_know_has_a_shape_rule():
    assert [key for key in ONNX_RULES - ONNX_OPS if OPS[key].shape is None] == []


def test_every_rule_states_its_formula():
    assert [rule.name for rule in catalog.entries(None) if not rule.formula] == []
    assert {record.family for record in OPS.values()} == set(get_args(Family))


def test_an_op_has_one_record():
    with pytest.raises(ValueError, match="already has a record"):
        declare("Conv")


@pytest.mark.parametrize(
    "name, domains", [("gelu", ["", MICROSOFT]), ("com.microsoft::GELU", [MICROSOFT]), ("LinearRegressor", [ONNX_ML])]
)
def test_lookup(name, domains):
    assert [rule.domain for rule in catalog.entries(name) if (rule.domain, rule.name) in ONNX_RULES] == domains


def test_an_unknown_op_gets_close_matches():
    with pytest.raises(ModelError, match="Did you mean ConvTranspose"):
        catalog.entries("convtranspos")


def test_the_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "ops.md"
    assert page.read_text(encoding="utf-8") == catalog.markdown(), "run: onnxflops ops --format markdown > docs/ops.md"
