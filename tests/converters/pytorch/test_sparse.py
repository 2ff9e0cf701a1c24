"""Sparse tensors cost their stored elements."""

import pytest
import torch
from torch import nn

from converters.pytorch.torch_parts import Net, count, recorded

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(deprecated|prototype|beta|invariant)")
RING = torch.eye(10) + 2 * torch.eye(10).roll(1, 0)
EDGES = RING.nonzero().T.contiguous()
STORED, FC = 20, 10 * 8 * 4


def messages(m, x, edges):
    source, target = edges.indices()
    return x.new_zeros(10, 4).index_add(0, target, m.fc(x[source]) * edges.values()[:, None])


def weighted(m, x):
    return m.fc(x)[EDGES[0], 0]


def twice(edges):
    return torch.stack([edges, edges * 2])


CASES = {
    "product": (lambda m, x, edges: edges.t() @ m.fc(x), FC + STORED * 4),
    "on the right": (lambda m, x, edges: x.T @ edges, STORED * 8),
    "a vector": (lambda m, x, edges: edges @ x[:, 0], STORED),
    "added": (lambda m, x, edges: torch.sparse.addmm(x, edges, x, beta=2, alpha=3), STORED * 8),
    "rows": (lambda m, x, edges: edges.to_sparse_csr() @ x, STORED * 8),
    "columns": (lambda m, x, edges: edges.to_sparse_csc() @ x, STORED * 8),
    "mean": (lambda m, x, edges: torch.sparse.mm(edges.to_sparse_csr(), x, "mean"), STORED * 8),
    "a batch": (lambda m, x, edges: torch.bmm(twice(edges), x.expand(2, 10, 8)), 2 * STORED * 8),
    # Each element meets the two of a row, and the result has three in each row.
    "both sides": (lambda m, x, edges: torch.sparse.mm(edges, edges) @ x, STORED * 2 + 30 * 8),
    "a sum": (lambda m, x, edges: (edges + edges.t()).coalesce() @ x, 30 * 8),
    "scaled rows": (lambda m, x, edges: (edges * x[:, :1]) @ x, STORED * 8),
    "degrees": (lambda m, x, edges: m.fc(x) / torch.sparse.sum(edges, 1).to_dense()[:, None], FC),
    "dense again": (lambda m, x, edges: (x @ x.T + edges) @ edges.to_dense(), 800 + 1000),
    "softmax": (lambda m, x, edges: torch.sparse.softmax((x @ x.T).sparse_mask(edges), 1) @ x, 800 + STORED * 8),
    "sampled": (lambda m, x, edges: torch.sparse.sampled_addmm(edges.to_sparse_csr(), x, x.T) @ x, 2 * STORED * 8),
    "coordinates": (lambda m, x, _: torch.sparse_coo_tensor(EDGES, weighted(m, x), (10, 10)) @ x, FC + STORED * 8),
    "compressed": (
        lambda m, x, _: torch.sparse_csr_tensor(torch.arange(11) * 2, EDGES[1], weighted(m, x), (10, 10)) @ x,
        FC + STORED * 8,
    ),
    "its parts": (messages, STORED * 8 * 4),
}


@pytest.mark.parametrize(("function", "macs"), CASES.values(), ids=CASES)
def test_macs(function, macs):
    model, inputs = Net(function, fc=nn.Linear(8, 4)), (torch.randn(10, 8), RING.to_sparse())
    counted = count(model, example_inputs=inputs)
    assert counted.certainty == "exact"
    for report in (counted, recorded(model, *inputs)):
        assert (report.totals.macs, report.uncounted) == (macs, ())
        assert report.validation.status == "passed", report.validation.detail


def test_elements_that_the_data_decides_are_measured():
    report = count(Net(lambda m, a, x: a.to_sparse() @ x), example_inputs=(RING, torch.randn(10, 8)))
    assert (report.totals.macs, report.certainty, report.validation.status) == (STORED * 8, "measured", "passed")


def test_a_large_graph_is_never_made_dense():
    edges, x = torch.sparse_coo_tensor(EDGES, torch.rand(STORED), (10**6, 10**6)), torch.rand(10**6, 1)
    totals = recorded(lambda: (edges * 2) @ x).totals
    assert totals.flops == 2 * STORED
    assert totals.memory.peak_activation_bytes < 3 * x.nbytes


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_stored_graph_with_shapes_alone(device):
    model = Net(lambda m, x: m.edges @ m.fc(x), fc=nn.Linear(8, 4, device=device), edges=RING.to_sparse_csr())
    assert count(model, input_shapes=(10, 8)).totals.macs == FC + STORED * 4


def test_a_training_step():
    model, x, edges = nn.Linear(8, 4), torch.randn(10, 8), RING.to_sparse()
    step = recorded(lambda: torch.sparse.mm(edges, model(x)).square().sum().backward())
    counted = count(Net(lambda m, x: torch.sparse.mm(edges, m.fc(x)), fc=model), example_inputs=x, training=True)
    assert (step.totals.macs, step.uncounted) == (counted.totals.macs, ()) == (2 * FC + 2 * STORED * 4, ())


def test_sparse_gradients():
    table = nn.Embedding(1000, 4, sparse=True)
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    report = recorded(lambda: (table(EDGES[0]).square().sum().backward(), optimizer.step()))
    assert not report.uncounted
    assert report.totals.flops < table.weight.numel()


def test_an_op_without_a_sparse_form_is_named():
    model = Net(lambda m, x, edges: torch.sparse.log_softmax(edges, 1) @ x)
    report = count(model, example_inputs=(torch.randn(10, 8), RING.to_sparse()))
    assert (report.totals.macs, report.certainty) == (STORED * 8, "lower_bound")
