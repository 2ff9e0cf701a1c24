import pytest

import onnxflops
from graphs import chain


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
