import pytest
import torch
from torch import fft, nn

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count


def numbers(*shape):
    return torch.randn(*shape, dtype=torch.cfloat)


def with_weight(function, *shape):
    return Net(function, w=nn.Parameter(numbers(*shape)))


def fourier_layer(m, x):
    spectrum = fft.rfft2(x)
    mixed = torch.zeros(2, 5, 8, 5, dtype=torch.cfloat)
    mixed[:, :, :2, :2] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :2], m.w)
    return fft.irfft2(mixed, s=(8, 8))


PRODUCTS = {
    "linear": (lambda: (nn.Linear(8, 4, dtype=torch.cfloat), numbers(3, 8)), 4 * 3 * 8 * 4),
    "batches": (lambda: (with_weight(lambda m, x: x @ m.w.mH, 2, 1, 5, 4), numbers(3, 6, 4)), 4 * 2 * 3 * 6 * 4 * 5),
    "vectors": (lambda: (with_weight(lambda m, x: x[0].vdot(m.w) + x @ m.w, 4), numbers(3, 4)), 4 * (4 + 3 * 4)),
    "scaled": (lambda: (with_weight(lambda m, x: x.addmm(x, m.w, alpha=2j, beta=3), 4, 4), numbers(3, 4)), 4 * 3 * 16),
    "real rows": (lambda: (with_weight(lambda m, x: x.cfloat().T @ m.w, 4, 5), torch.randn(4, 3)), 2 * 3 * 4 * 5),
    "real matrix": (lambda: (with_weight(lambda m, x: m.w @ x.cfloat(), 5, 4), torch.randn(4, 3)), 2 * 3 * 4 * 5),
    "Fourier layer": (lambda: (with_weight(fourier_layer, 3, 5, 2, 2), torch.randn(2, 3, 8, 8)), 4 * 2 * 3 * 5 * 4),
}


@pytest.mark.parametrize(("build", "macs"), PRODUCTS.values(), ids=PRODUCTS)
def test_products(build, macs):
    model, example = build()
    assert_counted(count(model, example_inputs=example), macs)


def test_a_linear_layer_has_nothing_but_its_products():
    layer = nn.Linear(8, 4, dtype=torch.cfloat)
    totals = count(layer, example_inputs=numbers(1, 8)).totals
    assert (totals.flops, totals.params) == (8 * 8 * 4, 36)
    assert count(layer, example_inputs=numbers(1, 8), training=True).totals.macs == 2 * 4 * 8 * 4


def test_a_complex_input_needs_no_example():
    layer = nn.Linear(8, 4, dtype=torch.cfloat)
    assert_counted(count(torch.export.export(layer, (numbers(3, 8),))), 4 * 3 * 8 * 4)
    assert_counted(count(layer, input_shapes="3,8:complex64"), 4 * 3 * 8 * 4)
    with pytest.raises(onnxflops.ModelError, match=":complex64"):
        count(layer, input_shapes=(3, 8))


@pytest.mark.parametrize(
    ("kind", "shape", "macs"),
    [(nn.Conv2d, (2, 4, 5, 5), 2 * 9 * 6 * 9 * 2), (nn.ConvTranspose1d, (4, 5), 4 * 5 * 3 * 3)],
)
def test_convolutions_take_four_products_and_give_what_pytorch_does(kind, shape, macs):
    layer, x = kind(4, 6, 3, groups=2, dtype=torch.cfloat), numbers(*shape)
    with onnxflops.record() as recording:
        result = layer(x)
    torch.testing.assert_close(result, layer(x))
    assert_counted(recording.report, 4 * macs)
    assert_counted(count(layer, example_inputs=x), 4 * macs)


def rotate(x):
    pairs = torch.view_as_complex(x.real.reshape(4, 4, 2).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones(4), torch.arange(4.0))).flatten(1)


def write_parts(x):
    y = x.clone()
    y.imag[1:] *= 2
    y[0] = x[1].conj()
    y[:, 2] = 1 - 2j
    return y


def there_and_back(x):
    window = torch.hann_window(8)
    return torch.istft(torch.stft(x.real.flatten(), 8, 2, window=window, return_complex=True) * 1j, 8, 2, window=window)


FUNCTIONS = {
    "transforms": lambda x: (fft.fft2(x, norm="ortho"), fft.ifft(x, 6, dim=0), fft.fftshift(fft.fft(x.real))),
    "real transforms": lambda x: (
        fft.rfft(x.real, 7),
        fft.irfft(x, 9, norm="forward"),
        fft.hfft2(x),
        fft.ihfft(x.imag),
    ),
    "short-time transform": there_and_back,
    "arithmetic": lambda x: (
        x * x.flip(0),
        x / x[0],
        2 - x,
        x.real + 2j,
        x.imag * x,
        x / 2j,
        1 / x,
        x.sub(x[0], alpha=2),
    ),
    "functions": lambda x: (x.abs(), x.angle(), x.exp(), x.log(), x.sqrt(), x**2, x**0.3, x.sgn(), x.tanh(), x.cos()),
    "conjugates": lambda x: (x.conj() * x, x.conj().imag + 1, x.mH.contiguous(), x.conj_physical(), x[1:] + 1),
    "reductions": lambda x: (x.sum(0), x.mean(1), x.cumsum(1), x.norm(dim=0), x.var(1), x.std(0)),
    "movement": lambda x: (
        torch.cat([x, x.real]),
        x[[2, 0]],
        nn.functional.pad(x, (1, 2), value=3),
        torch.where(x.real > 0, x, 2.0),
        x.masked_fill(x.imag > 0, 1j),
        x.cdouble(),
    ),
    "rotary embedding": rotate,
    "writes": write_parts,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_agrees_with_pytorch(function):
    assert_counted(count(Net(lambda m, x: function(x)), example_inputs=numbers(4, 8)), 0)


def test_a_transform_costs_five_n_log_n_and_half_of_that_if_real():
    assert count(Net(lambda m, x: fft.ifft(x)), example_inputs=numbers(3, 16)).totals.flops == 3 * 5 * 16 * 4
    assert count(Net(lambda m, x: fft.rfft(x)), input_shapes=(3, 16)).totals.flops == 3 * 5 * 16 * 4 // 2


def test_the_gradient_of_a_product_with_a_complex_number():
    weight = torch.randn(4, 4, dtype=torch.cfloat, requires_grad=True)
    x = torch.randn(3, 4, dtype=torch.cfloat)

    def gradient():
        return torch.autograd.grad(((x @ weight) * (1 + 2j)).real.square().sum(), weight)[0]

    with onnxflops.record() as recording:
        recorded = gradient()
    assert torch.equal(recorded, gradient())
    assert (recording.report.totals.macs, recording.report.validation.status) == (2 * 4 * 3 * 4 * 4, "passed")
