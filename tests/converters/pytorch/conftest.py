import pytest

torch = pytest.importorskip("torch")
pytest.register_assert_rewrite("converters.pytorch.torch_parts")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
