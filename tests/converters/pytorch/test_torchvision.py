import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from converters.pytorch.torch_parts import Net, assert_counted, count

ops = pytest.importorskip("torchvision.ops")

BOXES = torch.tensor([[0.0, 0, 6, 6], [1, 0, 6, 7], [5, 4, 14, 12], [8, 1, 9, 15]])


@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution_has_the_macs_of_a_plain_one(masked):
    layer = ops.DeformConv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2, bias=masked)
    inputs = torch.randn(2, 4, 8, 8), torch.randn(2, 2 * 2 * 6, 4, 6), torch.rand(2, 2 * 6, 4, 6)
    assert_counted(count(layer, example_inputs=inputs[: 2 + masked]), 2 * 6 * 4 * 6 * (3 * 2) * 2)


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (2, True), (-1, True)])
def test_roi_align(samples, aligned):
    model = Net(lambda m, x, boxes: ops.roi_align(x, [boxes[:1], boxes[1:]], (3, 2), 0.5, samples, aligned))
    report = count(model, example_inputs=(torch.randn(2, 5, 8, 8), BOXES))
    assert (report.uncounted, report.validation.status) == ((), "passed")
    if samples > 0:  # 7 for each bilinear sample, and 1 for its share of the mean
        assert report.totals.flops == 4 * 5 * 3 * 2 * samples**2 * 8


def test_roi_pool():
    model = Net(lambda m, x: ops.roi_pool(x, [BOXES], 2, 0.5)[0])
    report = count(model, example_inputs=torch.randn(1, 5, 8, 8))
    assert (report.uncounted, report.validation.status) == ((), "passed")


def test_what_follows_suppression_is_measured():
    model = Net(lambda m, boxes, scores: m.fc(boxes[ops.nms(boxes, scores, 0.5)]), fc=torch.nn.Linear(4, 2))
    report = count(model, example_inputs=(BOXES, torch.tensor([0.3, 0.9, 0.5, 0.1])))
    assert (report.totals.macs, report.certainty, report.validation.status) == (3 * 4 * 2, "measured", "passed")


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [("retinanet_resnet50_fpn", {"weights_backbone": None, "min_size": 64, "max_size": 64}, 64), ("swin_v2_t", {}, 64)],
)
def test_macs_equal_flop_counter_modes(name, options, size):
    """RetinaNet finds nothing, and so drops its box head's result. Swin V2 runs an MLP on a table of constants."""
    from torchvision.models import get_model

    model, image = get_model(name, **options).eval(), torch.rand(1, 3, size, size)
    with FlopCounterMode(display=False) as counter:
        model(image)
    assert 2 * count(model, example_inputs=image, validate=False).totals.macs == counter.get_total_flops()
