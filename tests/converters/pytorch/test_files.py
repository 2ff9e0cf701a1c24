import argparse
import io
import json
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import torchscript
from converters.pytorch.torch_parts import Net, assert_counted, count, rows, small_cnn, small_cnn_macs, with_custom_op
from onnxflops import ModelError
from onnxflops_converters.common.installing import install_command

IMAGE = torch.rand(2, 3, 8, 8)


def saved(folder, model, *inputs, **options):
    path = folder / "model.pt2"
    torch.export.save(torch.export.export(model, inputs, **options), path)
    return path


@pytest.fixture(scope="module")
def dynamic():
    shapes = [{0: Dim("batch"), 2: Dim("height", min=4, max=64), 3: 2 * Dim("half", min=2, max=64)}]
    return torch.export.export(small_cnn().eval(), (IMAGE,), dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def dynamic_file(dynamic, tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "model.pt2"
    torch.export.save(dynamic, path)
    return path


@pytest.mark.parametrize("form", ["dynamic", "dynamic_file"])
def test_dynamic_dimensions(form, request):
    model = request.getfixturevalue(form)
    report = count(model, input_shapes=(None, 3, 10, 12))
    assert_counted(report, small_cnn_macs(10, 12))
    assert rows(report) == {"0": (8 * 10 * 4 * 27, 4 * 27 + 4), "1": (0, 8), "3": (8 * 10 * 2 * 4, 2 * 4 + 2)}
    assert_counted(count(model, input_data={"input": torch.rand(3, 3, 6, 6).numpy()}), small_cnn_macs(6, 6, batch=3))
    for shape, message in [
        (None, "Give --dim"),
        ((1, 3, 100, 8), "from 4 to 64, not 100"),
        ((1, 3, 8, 9), "makes it 8, not 9"),
        ((1, 5, 8, 8), "Dimension 1 of input 'input'.*fixed at 3"),
    ]:
        with pytest.raises(ModelError, match=message):
            count(model, input_shapes=shape)


def test_fixed_file_in_training_mode(tmp_path):
    path = saved(tmp_path, small_cnn(), IMAGE)
    report = count(path)
    assert report.totals.macs == small_cnn_macs(8, 8, batch=2)
    assert "training mode" in " ".join(report.notes)
    with pytest.raises(ModelError, match=r"Dimension 0.*fixed at 2"):
        count(path, batch=4)


def test_branch_on_a_size_holds_only_for_such_sizes(tmp_path):
    model = Net(lambda m, x: m.fc(x) if x.shape[0] % 2 == 0 else x, fc=nn.Linear(4, 4))
    path = saved(tmp_path, model, torch.rand(4, 4), dynamic_shapes=[({0: Dim.AUTO},)])
    assert_counted(count(path, batch=6), 6 * 4 * 4)
    with pytest.raises(ModelError, match="holds only where"):
        count(path, batch=5)


@pytest.mark.parametrize(("device", "tables", "status"), [("cpu", 1, "passed"), ("meta", 2, "skipped")])
def test_weights_are_tied_by_storage(tmp_path, device, tables, status):
    with torch.device(device):
        model = nn.Sequential(nn.Embedding(10, 4), *(nn.Linear(4, size, bias=False) for size in (4, 4, 10)))
    model[3].weight = model[0].weight
    report = count(saved(tmp_path, model, torch.tensor([1, 2], device=device)))
    assert (report.totals.macs, report.totals.params) == (2 * (16 + 16 + 40), tables * 40 + 16 + 16)
    assert (report.validation.status, "tied" in " ".join(report.notes)) == (status, device == "meta")


@pytest.mark.parametrize("decomposed", [False, True])
def test_subgraphs_lists_and_literals(tmp_path, decomposed):
    def forward(m, x, options):
        features = m.fc(x)
        with torch.no_grad():
            left, right = features.chunk(2, -1)
        y = torch.cat([right.max(-1, keepdim=True).values, left.clamp(max=float("inf"))], -1)[:, torch.tensor([0, 2])]
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y * options["scale"],)), None

    program = torch.export.export(Net(forward, fc=nn.Linear(4, 4)), (torch.rand(3, 4), {"scale": 2.0, "name": "x"}))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
    report = count(tmp_path / "model.pt2")
    assert (rows(report), report.validation.status) == ({"fc": (3 * 4 * 4, 20)}, "passed")


def test_custom_op_needs_no_code(tmp_path):
    path = saved(tmp_path, with_custom_op(), torch.rand(2, 4), dynamic_shapes=[({0: Dim("batch")},)])
    report = count(edited(path, tmp_path, "model.json", b"ops.tests.", b"ops.not_installed."), batch=7)
    assert (report.totals.macs, report.certainty) == (7 * (4 * 3 + 6 * 5), "lower_bound")
    assert [item.op.rpartition(":")[2] for item in report.uncounted] == ["not_installed.double.default"]


def edited(path, folder, member, old, new):
    """A copy of the archive with `old` replaced in one member, or the whole member if it is None."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / "edited.pt2", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(member):
                assert old is None or old in content
                content = new if old is None else content.replace(old, new)
            target.writestr(name, content)
    return folder / "edited.pt2"


class Touch:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


NOT_PLAIN = {
    "pickled weight": ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true'),
    "expression": ("model.json", b"Symbol(", b"print("),
    "function": ("model.json", b"torch.ops.aten.relu_.default", b"torch.os.getcwd"),
    "op that opens a file": ("model.json", b"aten.relu_.default", b"aten.from_file.default"),
    "TorchScript built-in": ("model.json", b"aten.relu_.default", b"aten.manual_seed.default"),
}


@pytest.mark.parametrize("edit", NOT_PLAIN.values(), ids=NOT_PLAIN)
def test_pt2_with_more_than_data_needs_trust(dynamic_file, tmp_path, edit):
    with pytest.raises(ModelError, match=r"can run code.*--trust-code"):
        count(edited(dynamic_file, tmp_path, *edit), input_shapes=(1, 3, 8, 8))


def test_sample_inputs_and_guards_are_not_executed(dynamic_file, tmp_path):
    marker, payload = tmp_path / "ran", io.BytesIO()
    torch.save((Touch(marker),), payload)
    guard = json.dumps(f"open({str(marker)!r}, 'w')").encode()
    for edit in [
        ("sample_inputs/model.pt", None, payload.getvalue()),
        ("model.json", b'"guards_code": [', b'"guards_code": [' + guard + b'], "rest": ['),
    ]:
        assert_counted(count(edited(dynamic_file, tmp_path, *edit), input_shapes=(1, 3, 8, 8)), small_cnn_macs(8, 8))
    assert not marker.exists()


def test_trusted_pt2_goes_through_the_loader_of_pytorch(dynamic_file, tmp_path):
    path = edited(dynamic_file, tmp_path, "model.json", b"Integer(2)", b"Rational(2, 1)")
    with pytest.raises(ModelError, match="--trust-code"):
        count(path, input_shapes=(1, 3, 8, 8))
    assert_counted(count(path, input_shapes=(1, 3, 8, 8), trust_code=True), small_cnn_macs(8, 8))


def test_corrupt_pt2(dynamic_file, tmp_path):
    with pytest.raises(ModelError, match="corrupt"):
        count(edited(dynamic_file, tmp_path, "weight_0", None, b"1234"))


SAVERS = {
    "scripted": lambda model, path: torchscript.script(model).save(path),
    "traced": lambda model, path: torchscript.trace(model.eval(), IMAGE).save(path),
    "torch.save": torch.save,
    "old checkpoint": lambda model, path: torch.save(
        {"epoch": 1, "net": model}, path, _use_new_zipfile_serialization=False
    ),
    "pickle": lambda model, path: path.write_bytes(pickle.dumps(model)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_files_that_are_code(tmp_path, save):
    path = tmp_path / "model.pt"
    save(nn.Sequential(small_cnn()), path)
    with pytest.raises(ModelError, match="--trust-code"):
        count(path, input_shapes=(1, 3, 6, 6))
    report = count(path, input_shapes=(1, 3, 6, 6), trust_code=True)
    assert_counted(report, small_cnn_macs(6, 6))
    assert rows(report) == {"0.0": (16 * 4 * 27, 4 * 27 + 4), "0.1": (0, 8), "0.3": (16 * 2 * 4, 2 * 4 + 2)}


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 4), nn.Dropout()])
        self.rnn = nn.LSTM(4, 2)
        self.scale = torch.rand(4)

    def forward(self, x, repeats: int = 2):
        for _ in range(repeats):
            for block in self.blocks:
                x = block(x) * self.scale
        return self.rnn(x)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_scripted_transformer_layer_is_not_one_opaque_op():
    model = torchscript.script(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    assert_counted(count(model, input_shapes=(1, 5, 8)), 5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_script_module_in_memory():
    model = torchscript.script(Looping())
    report = count(model, input_shapes=(3, 1, 4))
    assert_counted(report, 2 * 3 * 16 + 3 * 4 * 2 * (4 + 2))
    assert rows(report) == {"blocks.0": (2 * 3 * 16, 20), "rnn": (3 * 4 * 2 * (4 + 2), 4 * 2 * (4 + 2 + 2))}
    assert all(part.training for part in model.modules())
    assert {type(tensor) for tensor in model.parameters()} <= {torch.Tensor, nn.Parameter}
    with pytest.raises(ModelError, match="frozen"):
        count(torchscript.freeze(model.eval()), input_shapes=(3, 1, 4))


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.dispatch import convert_file
from onnxflops_converters.files.detect import detect
for path in sys.argv[1:]:
    try:
        convert_file(detect(path), Request())
    except Exception as error:
        print(error)
"""


def test_messages_without_torch(dynamic_file, tmp_path):
    state = {"weights": small_cnn().state_dict(), "args": argparse.Namespace(), "other": Touch(tmp_path / "ran")}
    paths = [tmp_path / name for name in ("zip.pt", "old.pt", "raw.pkl", "model.safetensors")]
    torch.save(state, paths[0])
    torch.save(state, paths[1], _use_new_zipfile_serialization=False)
    paths[2].write_bytes(pickle.dumps(state))
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode().ljust(0x80)
    paths[3].write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    command = [sys.executable, "-c", WITHOUT_TORCH, *paths, dynamic_file]
    *weights_only, exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert ["holds no graph" in line and "FILE.py:NAME" in line for line in weights_only] == [True] * 4
    assert install_command("torch") in exported
    assert not (tmp_path / "ran").exists()
