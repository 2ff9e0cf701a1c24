import pytest

import onnxflops
from graphs import chain, model


def test_a_layer_is_the_total_of_its_subtree():
    report = chain(["encoder", "encoder/1/query", "encoder/1/key", "encoder/10/query", "encoder_head"])
    figures = {name: report.layer(name).macs for name in ("encoder", "encoder/1", "encoder/1/key", "")}
    assert figures == {"encoder": 4 * 16, "encoder/1": 2 * 16, "encoder/1/key": 16, "": 5 * 16}
    block = report.layer("encoder/1")
    assert (block.path, block.flops, block.params, block.memory.weight_bytes) == (("encoder", "1"), 64, 32, 4 * 32)


@pytest.mark.parametrize(
    ("name", "hint"), [("encoder.1", "mean 'encoder/1'"), ("key", "mean 'encoder/1/key'"), ("zzz", "report.layers")]
)
def test_an_unknown_layer_gets_near_names(name, hint):
    with pytest.raises(onnxflops.ModelError, match=f"no layer '{name}'.*{hint}"):
        chain(["encoder/1/query", "encoder/1/key"]).layer(name)


def test_print_shows_the_table():
    report = chain(["stem", "head"])
    assert ["stem", "16", "32", "50.0%", "16"] in [line.split() for line in str(report).splitlines()]
    assert "×0.5000" in str(onnxflops.compare([report, chain(["stem"])]))
    assert "\n" not in repr(report)


@pytest.mark.parametrize(("by", "names"), [("layer", ["=a", "b"]), ("op", ["MatMul"]), ("node", ["=a", "b"])])
def test_a_data_frame_has_the_rows_as_integers(by, names):
    frame = chain(["=a", "b"]).to_pandas(by=by)
    assert (list(frame["name"]), frame["macs"].dtype, frame["macs"].sum()) == (names, "int64", 32)


@pytest.mark.parametrize("rows", [2**53 + 1, 2**60 + 1, 2**61 + 1, 2**62 - 1])
def test_a_data_frame_is_exact_where_floats_and_int64_are_not(rows):
    text = f"(float[{rows},2] x) => (float[] y) {{ [a] h = MatMul(x, w)  [b] y = MatMul(h, v) }}"
    report = onnxflops.count(model(text, w=(2, 1), v=(1, 2)))
    frame = report.to_pandas()
    assert [int(macs) for macs in frame["macs"]] == [2 * rows] * 2
    assert int(frame["flops"].sum()) == 8 * rows
    compared = onnxflops.compare([report, "absent.onnx"]).to_pandas()
    assert int(compared["macs"][0]) == 4 * rows
    assert list(compared["macs"].isna()) == [False, True]


def test_a_data_frame_by_something_else_is_refused():
    with pytest.raises(onnxflops.ModelError, match="'layer', 'op', 'node'"):
        chain(["a"]).to_pandas(by="family")
