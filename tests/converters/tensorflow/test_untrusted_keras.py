"""A Keras file makes us read no other file."""

import json
import zipfile

import h5py
import keras
import pytest
import tf_keras

import onnxflops
from converters.tensorflow.counting import count

KERASES = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


def external_link(file, name, values, other):
    with h5py.File(other, "w") as outside:
        outside["values"] = values
    file[name] = h5py.ExternalLink(str(other), "values")


def external_storage(file, name, values, other):
    values.tofile(other)
    file.create_dataset(name, values.shape, values.dtype, external=[(str(other), 0, values.nbytes)])


def virtual_dataset(file, name, values, other):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    with h5py.File(other, "w") as outside:
        layout[:] = h5py.VirtualSource(outside.create_dataset("values", data=values))
    file.create_virtual_dataset(name, layout)


def move_kernel_out(weights_file, refer, other):
    with h5py.File(weights_file, "r+") as file:
        names = []
        file.visit(names.append)
        (name,) = (name for name in names if getattr(file[name], "shape", None) == (4, 3))
        values = file[name][()]
        del file[name]
        refer(file, name, values, other)


@KERASES
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("refer", [external_link, external_storage, virtual_dataset])
def test_weights_in_another_file_are_refused(k, suffix, refer, tmp_path):
    k.Sequential([k.Input((4,)), k.layers.Dense(3)]).save(path := tmp_path / f"m{suffix}")
    if suffix == ".h5":
        move_kernel_out(path, refer, tmp_path / "other")
    else:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(parts := tmp_path / "parts")
        move_kernel_out(parts / "model.weights.h5", refer, tmp_path / "other")
        with zipfile.ZipFile(path, "w") as archive:
            for part in parts.iterdir():
                archive.write(part, part.name)
    with pytest.raises(onnxflops.ModelError, match="refers to another file"):
        count(path)


@KERASES
def test_a_vocabulary_file_is_read_only_with_trust(k, tmp_path):
    x = k.Input((4,), dtype="int64")
    ids = k.layers.IntegerLookup(vocabulary=[7, 8], name="lookup")(x)
    k.Model(x, k.layers.Embedding(3, 2)(ids)).save(saved := tmp_path / "saved.keras")
    with zipfile.ZipFile(saved) as archive:
        config, metadata = json.loads(archive.read("config.json")), archive.read("metadata.json")
    (vocabulary := tmp_path / "vocabulary.txt").write_text("7\n8\n")
    config["config"]["layers"][1]["config"]["vocabulary"] = str(vocabulary)
    with zipfile.ZipFile(path := tmp_path / "m.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("metadata.json", metadata)
    trusted = count(path, trust_code=True)
    assert any(node.op == "LookupTableFindV2" for node in trusted.nodes)  # the layer was built
    assert not any("--trust-code" in note for note in trusted.notes)
    untrusted = count(path)
    assert untrusted.certainty == "lower_bound"
    assert any("--trust-code" in note and "a vocabulary file" in note for note in untrusted.notes)
