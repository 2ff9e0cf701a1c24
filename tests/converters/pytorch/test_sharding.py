"""Sharded models under PyTorch's fake process group, which stands for four processes and opens no connection."""

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing._internal.distributed.fake_pg import FakeStore

import onnxflops
from converters.pytorch.torch_parts import count

PROCESSES, ROWS, WIDTH, HIDDEN = 4, 3, 8, 32
LAYER = ROWS * WIDTH * HIDDEN


@pytest.fixture
def mesh():
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=PROCESSES)
    yield init_device_mesh("cpu", (PROCESSES,))
    distributed.destroy_process_group()


def fully_sharded(model, mesh):
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


def tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


@pytest.mark.parametrize(("shard", "share"), [(fully_sharded, 1), (tensor_parallel, PROCESSES)])
def test_this_processs_work_and_the_whole_models_parameters(shard, share, mesh):
    layers = nn.Linear(WIDTH, HIDDEN, bias=False), nn.ReLU(), nn.Linear(HIDDEN, WIDTH, bias=False)
    model, x = shard(nn.Sequential(*layers), mesh), torch.randn(ROWS, WIDTH)
    report = count(model, example_inputs=x)
    assert (report.totals.macs, report.totals.params) == (2 * LAYER // share, 2 * WIDTH * HIDDEN)
    assert report.certainty == "exact"

    optimizer = torch.optim.AdamW(model.parameters())
    with onnxflops.record() as recording:
        model(x).sum().backward()
        optimizer.step()
    report = recording.report
    assert (report.totals.macs, report.totals.params, report.uncounted) == (5 * LAYER // share, 2 * WIDTH * HIDDEN, ())
    assert any(f"{PROCESSES} processes" in note for note in report.notes)


def test_the_all_reduce_of_ddp_is_free():
    """DDP's backward pass needs a real process group, here of one process."""
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(nn.Linear(WIDTH, HIDDEN))
        with onnxflops.record() as recording:
            model(torch.randn(ROWS, WIDTH)).sum().backward()
    finally:
        distributed.destroy_process_group()
    assert (recording.report.totals.macs, recording.report.certainty) == (2 * LAYER, "exact")
