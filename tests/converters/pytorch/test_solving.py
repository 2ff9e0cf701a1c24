import pytest
import torch

import onnxflops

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
