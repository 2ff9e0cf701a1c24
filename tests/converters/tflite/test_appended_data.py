"""Large models keep weights and custom options after the flatbuffer, or in another file."""

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import onnxflops
from converters.tflite.flatbuffer import Op, X, convert, write
from converters.tflite.networks import dense
from onnxflops_ir.errors import ModelError
from onnxflops_ir.writing import write_model

START = 4096


def rewritten(path, edit, appended=b""):
    edit(root := schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0))
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    path.write_bytes(bytes(builder.Output()).ljust(START, b"\0") + appended)
    return path


def two_layers(tmp_path):
    first = dense(X(1, 5), 5)
    return write(tmp_path, [first, dense(first.outputs[0], 5)]), first.inputs[1].data.tobytes()


@pytest.mark.parametrize(("second_offset", "parameters"), [(0, 25), (100, 50)])
def test_appended_weights_are_tied_by_their_place(tmp_path, second_offset, parameters):
    def edit(root):
        root.buffers[1:] = [schema.BufferT(offset=START + offset, size=100) for offset in (0, second_offset)]

    path, weights = two_layers(tmp_path)
    report = onnxflops.count(rewritten(path, edit, 2 * weights))
    assert (report.totals.params, report.totals.macs, report.validation.status) == (parameters, 50, "passed")


@pytest.mark.parametrize(
    ("ids", "second_offset", "parameters"), [((1, 1), 100, 25), ((1, 2), 0, 25), ((1, 2), 100, 50)]
)
def test_weights_in_another_file_are_tied_by_their_place(tmp_path, ids, second_offset, parameters):
    def edit(root):
        root.externalBuffers = [schema.ExternalBufferT(1, 0, 0, 100), schema.ExternalBufferT(2, 0, second_offset, 100)]
        for tensor, buffer in zip([t for t in root.subgraphs[0].tensors if t.buffer], ids, strict=True):
            tensor.buffer, tensor.externalBuffer = 0, buffer

    conversion = convert(rewritten(two_layers(tmp_path)[0], edit))
    assert sum(weight.elements for weight in conversion.weights) == parameters
    assert len(conversion.weightless_inputs) == parameters // 25


def test_appended_custom_options(tmp_path):
    settings = bytes(flexbuffers.Dumps({"gain": 2.5}))

    def edit(root):
        operator = root.subgraphs[0].operators[0]
        operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = START, len(settings)

    path = write(tmp_path, [Op("Mystery", [X(1, 4)], [X(1, 4)])])
    node = write_model(convert(rewritten(path, edit, settings)).main).graph.node[0]
    assert [(attribute.name, attribute.f) for attribute in node.attribute] == [("gain", 2.5)]
    with pytest.raises(ModelError, match="custom options end past"):
        convert(rewritten(path, edit))
