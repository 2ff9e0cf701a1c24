import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import onnxflops
from graphs import dense


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_gets_a_row_whatever_its_suffix_and_data_gets_none(tmp_path):
    import torch

    import torchscript

    (folder := tmp_path / "zoo").mkdir()
    net = torch.nn.Linear(8, 4)
    torchscript.script(net).save(folder / "scripted.jit")
    torch.save(net, folder / "whole.bin")
    dense(folder / "onnx.meta")
    dense(tmp_path / "m.onnx")
    with zipfile.ZipFile(folder / "zipped.task", "w") as zipped:
        zipped.write(tmp_path / "m.onnx", "m.onnx")
    with tarfile.open(folder / "tarred.bundle", "w:gz") as tarred:
        tarred.add(tmp_path / "m.onnx", "m.onnx")
    torch.save(net.state_dict(), folder / "weights.bin")
    np.savez(folder / "inputs.npz", x=np.ones(3))
    (folder / "labels.pkl").write_bytes(pickle.dumps(["cat"]))

    rows = {row.model.name: row for row in onnxflops.compare([folder], jobs=1).models}
    assert set(rows) == {"scripted.jit", "whole.bin", "onnx.meta", "zipped.task", "tarred.bundle"}
    assert all("--trust-code" in rows[name].error for name in ("scripted.jit", "whole.bin"))
    assert [rows[name].totals.macs for name in ("onnx.meta", "zipped.task", "tarred.bundle")] == [8 * 4] * 3
