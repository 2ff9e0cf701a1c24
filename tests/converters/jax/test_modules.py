"""Flax and Equinox modules, and the ways to give a model and its inputs."""

import json
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

import onnxflops
from jax_parts import count, normal, rows, work

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax may lag behind the newest JAX

X = normal(2, 5, 8)
DENSE, DENSE_PARAMS = 10 * 8 * 8, 8 * 8 + 8


class Step(linen.Module):
    @linen.compact
    def __call__(self, x, _):
        return linen.Dense(8, name="dense")(x), None


class LinenNet(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.remat(linen.BatchNorm)(not train, name="norm")(linen.Dense(8, name="first")(x))
        x = linen.Dropout(0.5, deterministic=not train)(linen.relu(x))
        return linen.scan(Step, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)(name="stack")(
            x, None
        )[0]


def drawn(shapes):
    return jax.tree.map(lambda leaf: abs(normal(*leaf.shape)), shapes)


@pytest.mark.parametrize("way", ["alone", "by shape", "with variables", "bound", "apply"])
def test_linen(way):
    net = LinenNet()
    variables = drawn(jax.eval_shape(lambda: net.init(jax.random.key(0), X, False)))
    report = {
        "alone": lambda: count(net, X),
        "by shape": lambda: count(net, input_shapes=X.shape),
        "with variables": lambda: count(net, variables, X),
        "bound": lambda: count(net.bind(variables), X, False),
        "apply": lambda: count(net.apply, variables, X),
    }[way]()
    assert work(report) == (4 * DENSE, X.size)
    assert rows(report) == {"first": DENSE, "stack/dense": 3 * DENSE}
    assert rows(report, "params") == {"first": DENSE_PARAMS, "norm": 16, "stack/dense": 3 * DENSE_PARAMS}
    assert (report.model.format, report.params_from) == ("jax", "framework")


@pytest.mark.parametrize(
    ("norm", "each"),
    [(linen.RMSNorm(), 4), (linen.GroupNorm(2), 7), (linen.BatchNorm(use_running_average=True), 2)],
)
def test_norms_cost_what_they_do_elsewhere(norm, each):
    assert work(count(norm, drawn(jax.eval_shape(norm.init, jax.random.key(0), X)), X)) == (0, each * X.size)


def test_the_group_norm_of_nnx_costs_what_it_does_elsewhere():
    assert work(count(nnx.GroupNorm(8, 2, rngs=nnx.Rngs(0)), X)) == (0, 7 * X.size)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.dense = nnx.Linear(8, 8, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.drop(self.dense(x))


class Language(nnx.Module):
    def __init__(self, rngs):
        self.table = nnx.Embed(11, 8, rngs=rngs)
        self.blocks = nnx.List([Block(rngs), Block(rngs)])
        self.blocks[1].dense.bias = self.blocks[0].dense.bias

    def __call__(self, ids):
        x = self.table(ids)
        for block in self.blocks:
            x = nnx.remat(Block.__call__)(block, x)
        return self.table.attend(x)


def test_nnx_is_counted_at_inference_with_tied_weights_once_and_is_left_as_it_was():
    model, call = Language(nnx.Rngs(0)), Block.__call__
    report = count(model, input_shapes=(2, 5))
    assert work(report) == (2 * DENSE + 10 * 8 * 11, 0)
    assert report.totals.params == report.totals.trainable_params == 11 * 8 + 2 * 64 + 8
    assert rows(report).items() >= {"blocks/0/dense": DENSE, "blocks/1/dense": DENSE}.items()
    assert not model.blocks[0].drop.deterministic
    assert Block.__call__ is call


def test_a_state_that_the_call_changes_is_data():
    class Counter(nnx.Module):
        def __init__(self):
            self.dense, self.state = nnx.Linear(8, 8, rngs=nnx.Rngs(0)), nnx.Cache(jnp.ones(X.shape))

        def __call__(self, x):
            self.state[...] = self.dense(self.state[...]) * x
            return self.state[...]

    assert work(count(Counter(), X)) == (DENSE, X.size)


def test_a_step_that_only_updates_its_arguments_counts_that_work():
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: jnp.sin(model(x)).sum())(model))

    model = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
    report = count(step, model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), X, validate=False)
    assert (report.totals.macs, report.totals.params) == (2 * DENSE, DENSE_PARAMS)


def test_equinox():
    class Net(eqx.Module):
        convs: list
        norm: eqx.nn.GroupNorm

        def __call__(self, x):
            for conv in self.convs:
                x = eqx.filter_checkpoint(conv)(x)  # the second call reuses the jaxpr of the first
            return eqx.nn.AvgPool1d(2, 2)(eqx.nn.Dropout()(self.norm(x), inference=True))

    keys = jax.random.split(jax.random.key(0))
    net = Net([eqx.nn.Conv1d(4, 4, 3, padding=1, key=key) for key in keys], eqx.nn.GroupNorm(2, 4))
    for model, x in ((net, normal(4, 6)), (eqx.filter_vmap(net), normal(1, 4, 6))):
        report = count(model, x)
        assert work(report) == (2 * 24 * 3 * 4, 7 * 24 + 24)
        assert rows(report) == {"convs/0": 24 * 3 * 4, "convs/1": 24 * 3 * 4}
        assert report.totals.params == 2 * (48 + 4) + 8


def test_a_model_of_any_size_counts_from_shapes():
    width = 2**18
    shapes = nnx.eval_shape(lambda: nnx.Linear(width, width, rngs=nnx.Rngs(0)))
    for model in (shapes, linen.Dense(width)):
        report = count(model, jax.ShapeDtypeStruct((3, width), jnp.float32))
        assert (report.totals.macs, report.totals.params) == (3 * width**2, width**2 + width)
        assert (report.certainty, report.validation.status) == ("exact", "skipped")


def test_inputs_are_pytrees_whose_leaves_can_be_resized():
    def model(batch, repeats):
        return {"sum": sum(batch["pair"][0] @ batch["pair"][1] * batch["scale"] for _ in range(repeats))}

    examples = {"repeats": 2, "batch": {"pair": (jnp.ones((3, 4)), jnp.ones((4, 5))), "scale": 2.0}}
    report = onnxflops.count(model, example_inputs=examples, input_shapes={"batch.pair.0": (6, 4)})
    assert [(item.name, item.shape) for item in report.inputs] == [("batch.pair.0", (6, 4)), ("batch.pair.1", (4, 5))]
    assert work(report)[0] == 2 * 6 * 4 * 5


def test_a_function_in_a_file(tmp_path, cli):
    (tmp_path / "net.py").write_text("import jax\n\n@jax.jit\ndef gram(x):\n    return x @ x.T\n")
    report = json.loads(cli("count", f"{tmp_path}/net.py:gram", "--input-shape", "3,4", "--format", "json").stdout)
    assert (report["totals"]["macs"], report["validation"]["status"]) == (3 * 3 * 4, "passed")


@pytest.mark.parametrize(
    ("model", "examples", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, [X], r"test_modules.py, line \d+.*must run under jax.jit"),
        (lambda x: x @ x, [X], "contracting dimensions.*Check the inputs' shapes"),
        (lambda x, y: x, [X], "missing 1 required positional argument: 'y'"),
        (lambda x: None, [X], "returns no array"),
        (lambda params, x: x, [], "takes 'params'.*example_inputs"),
        (linen.Dense(3), [], "--input-shape inputs="),
    ],
)
def test_errors_name_the_cause_and_the_way_out(model, examples, message):
    with pytest.raises(onnxflops.ModelError, match=message):
        count(model, *examples)


def test_without_the_extra_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.delitem(sys.modules, "onnxflops_converters.jax.convert", raising=False)
    with pytest.raises(onnxflops.ModelError, match=r'pip install "onnxflops(-slim)?\[jax\]"'):
        count(lambda x: x, np.ones(3))


@pytest.mark.parametrize("params", [{"w": normal(8, 3)}, normal(8, 3)], ids=["tree", "array"])
def test_the_data_that_a_loss_closes_over_are_no_parameters(params):
    x = normal(4, 8)

    def loss(params):
        return jnp.tanh(x @ jax.tree.leaves(params)[0]).sum()

    for report in (count(jax.grad(loss), params), count(loss, params, training=True)):
        assert (work(report)[0], report.totals.params) == (2 * 4 * 8 * 3, 8 * 3)


def test_quantized_weights_are_parameters():
    params = {"w": jnp.ones((8, 3), jnp.int8), "step": jnp.int32(0)}
    assert count(lambda params, x: x @ params["w"], params, normal(4, 8)).totals.params == 8 * 3


class TrainState(eqx.Module):
    model: eqx.Module
    moments: tuple


@pytest.mark.parametrize("way", ["Equinox", "NNX", "in a module"])
def test_the_moments_of_an_optimizer_are_no_parameters(way):
    structure, state = nnx.split(nnx.Linear(8, 8, rngs=nnx.Rngs(0)))
    model = state if way == "NNX" else eqx.nn.Linear(8, 8, key=jax.random.key(0))
    adam = optax.adam(0.1)

    def step(model, moments, x):
        def loss(model):
            return jnp.sin(nnx.merge(structure, model)(x) if way == "NNX" else jax.vmap(jax.vmap(model))(x)).sum()

        return adam.update(jax.grad(loss)(model), moments)

    if way == "in a module":
        report = count(lambda state, x: step(state.model, state.moments, x), TrainState(model, adam.init(model)), X)
    else:
        report = count(step, model, adam.init(model), X)
    assert (work(report)[0], report.totals.params) == (2 * DENSE, DENSE_PARAMS)


@pytest.mark.parametrize(
    ("model", "macs"),
    [
        (lambda params, lora_params, x: x @ params + x @ lora_params[0] @ lora_params[1], 2 * DENSE + (2 + 3) * 160),
        (lambda params, lora_params, x: x @ (params + lora_params[0] @ lora_params[1]), 2 * DENSE + 3 * 8 * 2 * 8),
    ],
    ids=["apart", "merged"],
)
def test_a_second_tree_of_weights(model, macs):
    report = count(model, normal(8, 8), (normal(8, 2), normal(2, 8)), X, training=True)
    assert (work(report)[0], report.totals.params) == (macs, 8 * 8 + 2 * 8 * 2)


def test_data_beside_the_parameters_stay_inputs():
    def model(params, graph, env_params, weights, x):
        return weights @ (graph["edges"] @ (x @ params)) * env_params["gravity"]

    report = count(model, normal(8, 8), {"edges": normal(5, 5)}, {"gravity": normal(8)}, normal(5), X)
    assert report.totals.params == 8 * 8
