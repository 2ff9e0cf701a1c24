import pytest
import torch

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count

SIZE, SIDES, BATCH = 6, 4, 3


class Solve(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, matrix, other):
        return torch.linalg.solve_triangular(matrix + 2 * torch.eye(SIZE), other, **self.options)


@pytest.mark.parametrize(("upper", "left", "unit"), [(0, 1, 1), (1, 1, 0), (0, 0, 0), (1, 0, 1)])
def test_a_triangular_system_takes_half_a_product(upper, left, unit):
    model = Solve(upper=bool(upper), left=bool(left), unitriangular=bool(unit))
    shapes = [(BATCH, SIZE, SIZE), (1, SIZE, SIDES) if left else (BATCH, SIDES, SIZE)]
    report = onnxflops.count(model, input_shapes=shapes)
    assert report.totals.macs == BATCH * SIDES * SIZE * (SIZE - 1) // 2
    assert (report.certainty, report.validation.status) == ("exact", "passed")


N = 6
LU = sum(k * k for k in range(N))
SOLVERS = {
    "inverse": (lambda a, b: torch.inverse(a), N**3),
    "solve": (torch.linalg.solve, LU + 2 * N * (N - 1)),
    "a vector": (lambda a, b: torch.linalg.solve(a, b[:, 0]), LU + N * (N - 1)),
    "from the right": (lambda a, b: torch.linalg.solve(a, b.T, left=False), LU + 2 * N * (N - 1)),
    "a batch": (lambda a, b: torch.linalg.solve(torch.stack([a, a.T]), b), 2 * (LU + 2 * N * (N - 1))),
}
FACTORIZATIONS = {
    "cholesky": (lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a)), (N**3 - N) // 6 + 2 * N * (N - 1)),
    "lu": (lambda a, b: torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b), LU + 2 * N * (N - 1)),
    "slogdet": (lambda a, b: torch.linalg.slogdet(a), LU),
    "qr": (lambda a, b: torch.linalg.qr(a), 2 * 2 * N**3 // 3),
    "eigh": (lambda a, b: torch.linalg.eigh(a), 9 * N**3 // 2),
    "svd": (lambda a, b: torch.linalg.svd(b, full_matrices=False), 7 * N * 2**2 + 4 * 2**3),
    "complex": (lambda a, b: torch.inverse(a * 1j), 4 * N**3),
}


def system():
    root = torch.randn(N, N)
    return root @ root.T + torch.eye(N), torch.randn(N, 2)


@pytest.mark.parametrize(("function", "macs"), SOLVERS.values(), ids=SOLVERS)
def test_solvers_are_validated(function, macs):
    assert_counted(count(Net(lambda m, *x: function(*x)), example_inputs=system()), macs)


@pytest.mark.parametrize(("function", "macs"), FACTORIZATIONS.values(), ids=FACTORIZATIONS)
def test_factorizations_have_their_textbook_counts(function, macs):
    report = count(Net(lambda m, *x: function(*x)), example_inputs=system())
    assert (report.totals.macs, report.certainty) == (macs, "exact")


def test_a_second_input_that_is_singular_is_left_out():
    model = Net(lambda m, x, camera: x @ torch.inverse(camera))
    assert_counted(count(model, example_inputs=(torch.randn(5, 3), torch.eye(3) + 0.1)), 27 + 5 * 9)


def test_a_long_sum_into_a_sine_is_inconclusive():
    report = count(Net(lambda m, x: (6 * x.sigmoid().cumsum(0)).sin()), example_inputs=torch.randn(50_000))
    assert report.validation.status == "inconclusive", report.validation.detail
