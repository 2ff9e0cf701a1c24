"""Models whose Python code reads the data."""

import copy
import io
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count

# Two of the three rows are positive, and the largest element is the seventh.
EXAMPLE = torch.tensor([[1.0, 0.5, 0.25, 2.0], [0.5, 1.5, 3.0, 1.0], [-1.0, -0.5, -2.0, -0.25]])
ROW = 4 * 4  # the MACs of `fc` for one row


def net(function):
    table, fixed = nn.Embedding(20, 4), nn.Parameter(torch.rand(20, 4))
    return Net(function, fc=nn.Linear(4, 4), other=nn.Linear(4, 4), table=table, fixed=fixed)


def halve_until_small(m, x):
    while x.max() > 1:
        x = x / 2 + 0 * m.fc(x)
    return x


def written_through_numpy(m, x):
    y = m.fc(x)
    y.numpy()[0] = 7
    return m.other(y)


def filled_through_numpy(m, x):
    y = torch.ones(3, 4)
    np.tanh(x.numpy(), out=y.numpy())
    return m.fc(y)


def one_array_used_twice(m, x):
    array = np.tanh(x.numpy())
    first = m.fc(torch.from_numpy(array))
    array += 1
    return first + m.fc(torch.from_numpy(array))


def shown_in_an_array(m, x):
    array = x.clone().numpy()
    torch.from_numpy(array).copy_(m.fc(x))
    return array


def one_hot(m, x):
    place, y = int(x.argmax()) % 4, torch.ones(1, 4)
    y[0, place] = 5
    return m.fc(y)


LINES_TO_THE_READ = {written_through_numpy: 2, filled_through_numpy: 2}
MEASURED = {
    "branch": (lambda m, x: m.fc(x) if x.sum() > 0 else x, 3 * ROW),
    "branch not taken": (lambda m, x: m.fc(x) if x.sum() < 0 else m.fc(x[:1]), ROW),
    "loop": (halve_until_small, 2 * 3 * ROW),
    "item": (lambda m, x: m.fc(x * x.max().item()), 3 * ROW),
    "a length": (lambda m, x: m.fc(x[: (x[:, 0] > 0).sum()]), 2 * ROW),
    "mask": (lambda m, x: m.fc(x[x[:, 0] > 0]), 2 * ROW),
    "nonzero": (lambda m, x: m.fc(x[(x[:, 0] < 0).nonzero()[:, 0]]), ROW),
    "unique": (lambda m, x: m.fc(m.table(x.abs().long().unique())), 4 * ROW),
    "repeats": (lambda m, x: m.fc(x.repeat_interleave(x[:, 2].abs().long(), 0)), 5 * ROW),
    "equal": (lambda m, x: x if torch.equal(x[0], x[1]) else m.fc(x), 3 * ROW),
    "contains": (lambda m, x: m.fc(x) if 3.0 in x else x, 3 * ROW),
    # Work that only Python saw
    "a gate": (lambda m, x: m.fc(x) if m.other(x).abs().sum() > 0 else x, 2 * 3 * ROW),
    "a list": (lambda m, x: m.fc(x).tolist(), 3 * ROW),
    "an array": (lambda m, x: np.asarray(m.fc(x)), 3 * ROW),
    "text": (lambda m, x: (f"{m.other(x).sum():.2f}", m.fc(x)), 2 * 3 * ROW),
    "printed": (lambda m, x: (str(m.other(x)), m.fc(x)), 2 * 3 * ROW),
    # What comes back from Python is no constant
    "through NumPy": (lambda m, x: m.other(torch.from_numpy(np.tanh(m.fc(x).numpy()))), 2 * 3 * ROW),
    "through a list": (lambda m, x: m.other(torch.tensor(m.fc(x).tolist())), 2 * 3 * ROW),
    "a list of tensors": (lambda m, x: m.other(torch.tensor(list(m.fc(x)[0]))), 3 * ROW + ROW),
    "an old constructor": (lambda m, x: m.other(torch.FloatTensor([[m.fc(x).sum()] * 4])), 3 * ROW + ROW),
    "new_tensor": (lambda m, x: m.other(x.new_tensor([m.fc(x).sum(), 1, 2, 3])), 3 * ROW + ROW),
    "tensors in an index list": (lambda m, x: m.fc(m.fixed[[x.argmax(), x.argmin()], :]), 2 * ROW),
    "a place to split": (lambda m, x: m.fc(x.tensor_split((x[:, :1] > 0).sum(0))[0]), 2 * ROW),
    "a factor from NumPy": (lambda m, x: m.fc(m.fixed * float(x.numpy().std())), 20 * ROW),
    "shown in an array": (shown_in_an_array, 3 * ROW),
    "apply_": (lambda m, x: m.other(m.fc(x).apply_(math.sin)), 2 * 3 * ROW),
    "a checked distribution": (lambda m, x: torch.distributions.Normal(m.fc(x), 1, True).log_prob(x), 3 * ROW),
    "written through NumPy": (written_through_numpy, 2 * 3 * ROW),
    "filled through NumPy": (filled_through_numpy, 3 * ROW),
    "one array used twice": (one_array_used_twice, 2 * 3 * ROW),
    "an index": (lambda m, x: m.fc(m.fixed[int(x.argmax())]), ROW),
    "a tensor as an index": (lambda m, x: m.fc(m.fixed[x.argmax()]), ROW),
    "a list of indices": (lambda m, x: m.fc(m.fixed[x.argmax(1).tolist()]), 3 * ROW),
    "a window": (lambda m, x: m.fc(m.fixed[(at := int(x.argmax())) : at + 2]), 2 * ROW),
    "a token": (lambda m, x: m.fc(m.table(torch.tensor([int(x.argmax())]))), ROW),
    "a filled token": (lambda m, x: m.fc(m.table(torch.full((2,), int(x.argmax())))), 2 * ROW),
    "a range": (lambda m, x: m.fc(m.table(torch.arange(2) + x.argmax().item())), 2 * ROW),
    "one-hot": (one_hot, ROW),
    "a factor": (lambda m, x: m.fc(m.fixed * math.exp(x.mean())), 20 * ROW),
    "a factor from a list": (lambda m, x: m.fc(torch.ones(2, 4) * sum(x[0].tolist())), 2 * ROW),
}


@pytest.mark.parametrize(("function", "macs"), MEASURED.values(), ids=MEASURED)
def test_reading_the_data_is_measured(function, macs):
    report = count(net(function), example_inputs=EXAMPLE)
    assert (report.totals.macs, report.certainty) == (macs, "measured")
    assert report.validation.status != "failed", report.validation.detail
    line = function.__code__.co_firstlineno + LINES_TO_THE_READ.get(function, function.__name__ != "<lambda>")
    assert f"test_python_code.py, line {line}," in report.notes[0]


@pytest.mark.parametrize(("function", "macs"), MEASURED.values(), ids=MEASURED)
def test_a_recorded_block_counts_the_same(function, macs):
    model = net(function)
    with torch.no_grad():
        expected = model(EXAMPLE)
        with onnxflops.record() as recording:
            result = model(EXAMPLE)
    assert str(result) == str(expected)
    assert (recording.report.totals.macs, recording.report.certainty) == (macs, "measured")
    assert recording.report.validation.status != "failed", recording.report.validation.detail


EXACT = {
    "a branch on a shape": (lambda m, x: m.fc(x) if len(x) > 2 else x, 3 * ROW),
    "a branch on a weight": (lambda m, x: m.fc(x) if m.fixed.sum() > 0 else x, 3 * ROW),
    "a weight through NumPy": (lambda m, x: x @ torch.from_numpy(m.fixed.detach().numpy().T * 2), 3 * 4 * 20),
    "a constant mask": (lambda m, x: m.fc(x[torch.arange(3) > 0]), 2 * ROW),
    "a deep copy": (lambda m, x: m.other(copy.deepcopy(m.fc(x))), 2 * 3 * ROW),
    "where": (lambda m, x: torch.where(x > 0, m.fc(x), m.other(x)), 2 * 3 * ROW),
    "indices that stay tensors": (lambda m, x: m.fc(m.fixed[x.argmax(1)]), 3 * ROW),
    "an integer mask": (lambda m, x: m.fc(1.0 - (x > 0).long()), 3 * ROW),
    "a result that nothing reads": (lambda m, x: (m.other(x), m.fc(x))[1], 2 * 3 * ROW),
}


@pytest.mark.parametrize(("function", "macs"), EXACT.values(), ids=EXACT)
def test_anything_else_is_exact(function, macs):
    report = count(net(function), example_inputs=EXAMPLE)
    assert_counted(report, macs)
    assert not report.notes


def test_isin_agrees_with_pytorch():
    model = net(lambda m, x: m.fc(x * torch.isin(x, x[0]) + torch.isin(x, x[1:], invert=True)))
    assert_counted(count(model, example_inputs=EXAMPLE), 3 * ROW)


@pytest.mark.parametrize("hint", [None, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_transformer_with_a_causal_mask(batch_first, hint):
    """Without the hint, PyTorch reads the mask to learn whether it is causal."""
    width, hidden, source, target = 8, 16, 5, 3
    model = nn.Transformer(width, 2, 1, 1, hidden, batch_first=batch_first)
    src, tgt = (torch.rand(n, width).unsqueeze(0 if batch_first else 1) for n in (source, target))
    mask = nn.Transformer.generate_square_subsequent_mask(target)
    report = count(model, example_inputs={"src": src, "tgt": tgt, "tgt_mask": mask, "tgt_is_causal": hint})

    def attention(queries, keys):
        return 2 * (queries + keys) * width * width + 2 * queries * keys * width

    attending = attention(source, source) + attention(target, target) + attention(target, source)
    assert report.totals.macs == attending + (source + target) * 2 * width * hidden
    assert (report.certainty, report.validation.status) == ("exact" if hint else "measured", "passed")


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_gradients_inputs_and_random_state_are_left_as_they_were(training, fails):
    def forward(m, x):
        y = m.body(x.mul_(2)) + torch.rand(3, 4)
        m.body[0].bias.data.add_(np.random.rand())
        return y.view(5) if fails else y

    model = Net(forward, body=nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()))
    model.body(EXAMPLE).sum().backward()
    model.body[1].bias.grad = None
    example = EXAMPLE.clone()

    def state():
        gradients = [x.grad if x.grad is None else (id(x.grad), x.grad.tolist()) for x in model.parameters()]
        tensors = [x.tolist() for x in (*model.state_dict().values(), example, torch.get_rng_state())]
        return gradients, tensors, np.random.get_state()[2], [part.training for part in model.modules()]

    before = state()
    if fails:
        with pytest.raises(onnxflops.ModelError, match=r"test_python_code.py, line \d+"):
            onnxflops.count(model, example_inputs=example, training=training)
    else:
        assert onnxflops.count(model, example_inputs=example, training=training).totals.macs == 3 * ROW * (1 + training)
    assert state() == before


def in_another_thread(m, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(m.other, x).result()


@pytest.mark.parametrize(
    "hidden",
    [
        in_another_thread,
        lambda m, x: pickle.loads(pickle.dumps(m.other(x))),
        lambda m, x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(m.other(x))),
    ],
)
def test_a_tensor_made_out_of_sight_gives_a_lower_bound(hidden):
    report = onnxflops.count(net(lambda m, x: m.fc(hidden(m, x)) + x), example_inputs=EXAMPLE, validate=False)
    seen = 1 if hidden is in_another_thread else 2
    assert (report.certainty, report.totals.macs) == ("lower_bound", seen * 3 * ROW)
    assert "another thread" in report.uncounted[0].reason


def saving(m, x):
    torch.save(m.other(x), io.BytesIO())
    return m.fc(x)


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda m, x: m.fc(x * x.new_tensor([4, 1, 2, 3])), 3),
        (lambda m, x: m.fc(x * x.new([4, 1, 2, 3])), 3),
        (saving, 6),
    ],
)
def test_shapes_alone_count_what_the_meta_device_cannot_do(function, rows):
    report = count(net(function), input_shapes=EXAMPLE.shape, validate=False)
    assert (report.totals.macs, report.certainty) == (rows * ROW, "exact")


def test_an_error_that_only_the_meta_device_raises_does_not_choose_the_branch():
    def function(m, x):
        try:
            torch.histogram(x, 2)
        except NotImplementedError:
            return x
        return m.fc(x)

    assert count(net(function), input_shapes=EXAMPLE.shape, validate=False).totals.macs == 3 * ROW


def test_a_global_tensor_is_a_constant():
    assert_counted(count(net(lambda m, x: m.fc(x) + m.other(EXAMPLE[1])), example_inputs=EXAMPLE), 4 * ROW)
