"""Models by name, and labels."""

import onnx
import pytest

import onnxflops
from graphs import model
from onnxflops import ModelError


def saved(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model("(float[N,4] x) => (float[N,4] y) { y = MatMul(x, w) }", w=(4, 4)), path)
    return str(path)


def names(models):
    return [row.model.name for row in onnxflops.compare(models).models]


def test_a_label_is_told_from_a_path_and_from_a_shape(tmp_path):
    plain, odd = saved(tmp_path / "a.onnx"), saved(tmp_path / "lr=0.1" / "b.onnx")
    assert names([f"Mine={plain}@x=3,4", f"{plain}@x=2,4", odd, f"Odd={odd}"]) == ["Mine", "a.onnx", "b.onnx", "Odd"]


def test_namesakes_show_no_more_of_their_paths_than_tells_them_apart(tmp_path):
    paths = [saved(tmp_path / folder / "export" / "model.onnx") for folder in ("old", "new")]
    assert names(paths) == ["old/export/model.onnx", "new/export/model.onnx"]


def test_a_label_that_is_given_twice_stays(tmp_path):
    assert names([f"A={saved(tmp_path / name)}" for name in ("a.onnx", "b.onnx")]) == ["A (1)", "A (2)"]


def test_a_model_from_an_installed_package():
    report = onnxflops.count("torch.nn:ReLU", input_shapes=(2, 3))
    assert (report.model.name, report.totals.flops) == ("ReLU", 6)
    with pytest.raises(ModelError, match="Did you mean ReLU"):
        onnxflops.count("torch.nn:RelU", input_shapes=(2, 3))


def test_the_models_of_one_script_share_a_worker(tmp_path):
    script = tmp_path / "models.py"
    script.write_text(
        "import os, torch\n"
        "def net(): return torch.nn.Linear(1, os.getpid() % 997 + 1, bias=False), torch.ones(1)\n"
        "twin = net\n"
    )
    first, second = onnxflops.compare([f"{script}:net", f"{script}:twin"], jobs=1).models
    assert first.totals.params == second.totals.params


@pytest.mark.parametrize("catalog", ["timm", "torchvision"])
def test_a_catalogs_model_at_its_own_size_and_at_another(catalog):
    pytest.importorskip(catalog)
    from torch import ones
    from torch.utils.flop_counter import FlopCounterMode
    from torchvision.models import resnet18

    own, other, wrong = onnxflops.compare(
        [f"{catalog}:resnet18", f"{catalog}:resnet18@1,3,64,64", f"{catalog}:resnet81"], jobs=1
    ).models
    for report, side in ((own, 224), (other, 64)):
        with FlopCounterMode(display=False) as peer:
            resnet18().eval()(ones(1, 3, side, side))
        assert 2 * report.totals.macs == peer.get_total_flops()
    assert f"{catalog}:resnet18" in wrong.error
    with pytest.raises(ModelError, match=f"onnxflops count {catalog}:resnet18"):
        onnxflops.count("resnet18")
