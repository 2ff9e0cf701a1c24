import torch
from torch.utils.flop_counter import FlopCounterMode

import onnxflops


class MergedLowRank(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Parameter(torch.rand(16, 16), requires_grad=False)
        self.down, self.up = torch.nn.Parameter(torch.rand(16, 2)), torch.nn.Parameter(torch.rand(2, 16))

    def forward(self, x):
        return x @ (self.frozen + self.down @ self.up)


def test_work_on_trainable_weights_alone_counts_in_training():
    network, x = MergedLowRank(), torch.rand(6, 16)
    with FlopCounterMode(display=False) as counter:
        network(x).sum().backward()
    assert 2 * onnxflops.count(network, example_inputs=x, training=True).totals.macs == counter.get_total_flops()
    assert onnxflops.count(network, example_inputs=x).totals.macs == 6 * 16 * 16
