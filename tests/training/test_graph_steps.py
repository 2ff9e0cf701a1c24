"""A step that is planned from the graph, beside the same network in PyTorch or a formula."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import keras
import pytest
import torch
from flax import linen
from torch import nn

import onnxflops
from graphs import model as onnx_model
from onnxflops_ir.training import blocks_among

WIDTH, HIDDEN = 16, 256


def planned(model, **options):
    return onnxflops.count(model, training=True, validate=False, device={"memory": 10**9}, **options)


@pytest.mark.skipif(torch.__version__ >= "2.16", reason="its gradient of a mean takes one tensor fewer")
def test_transposed_kernels_are_no_activations():
    layers = [keras.layers.Conv2D(128, 3, padding="same", activation="relu") for _ in range(2)]
    module = nn.Sequential(*(x for _ in range(2) for x in (nn.Conv2d(128, 128, 3, padding=1), nn.ReLU())))
    ours = planned(keras.Sequential([keras.Input((2, 2, 128)), *layers])).step
    assert ours.largest_batch == pytest.approx(
        planned(module, input_shapes=(1, 128, 2, 2)).step.largest_batch, rel=0.01
    )


@pytest.mark.parametrize("rows", [1, 512])
def test_jaxs_own_checkpoints_save_memory(rows):
    def block(weights, x):
        return x + jnp.tanh(x @ weights[0]) @ weights[1]

    def largest_batch(block):
        def network(params, x):
            for weights in params:
                x = block(weights, x)
            return x

        params = [(jnp.zeros((WIDTH, HIDDEN)), jnp.zeros((HIDDEN, WIDTH))) for _ in range(16)]
        return planned(network, example_inputs=(params, jnp.zeros((rows, WIDTH)))).step.largest_batch

    room = (10**9 - 141e6) / 1.13 / (4 * HIDDEN)  # in hidden rows
    assert largest_batch(block) < room / 16
    assert room / 8 < largest_batch(jax.checkpoint(block)) < room / 2


def test_the_batch_of_a_time_first_file_is_its_second_axis():
    def largest(shape):
        text = f"(float[{shape}] x) => (float[?,?,?,?] y) {{ y = LSTM<hidden_size = 4>(x, w, r) }}"
        return planned(onnx_model(text, w=(1, 16, 8), r=(1, 16, 4))).step.largest_batch

    assert largest("50,batch,8") == pytest.approx(largest("50,3,8"), rel=0.01)
    assert largest("100,3,8") == pytest.approx(largest("50,3,8") / 2, rel=0.01)


def test_a_function_of_one_sample_has_no_largest_batch():
    def layer(params, x):
        return params @ x

    weights = jnp.zeros((WIDTH, WIDTH))
    assert planned(layer, example_inputs=(weights, jnp.zeros(WIDTH))).step.largest_batch is None


def test_layers_that_keras_froze_are_frozen_in_its_saved_model(tmp_path):
    layers = [keras.layers.Dense(WIDTH, use_bias=False) for _ in range(2)]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    layers[0].trainable = False
    model.export(tmp_path / "saved", verbose=False)
    totals = planned(tmp_path / "saved").totals
    assert (totals.trainable_params, totals.macs) == (WIDTH**2, 3 * WIDTH**2)


def test_keras_leaves_its_first_block_without_a_number():
    def block(name):
        return keras.Sequential([keras.layers.Dense(WIDTH, use_bias=False)], name=name)

    model = keras.Sequential([keras.Input((WIDTH,)), block("block"), block("block_1")])
    assert planned(model, checkpointing=True).totals.macs == (2 + 3 + 2) * WIDTH**2
    with pytest.raises(onnxflops.ModelError, match="numbered blocks"):
        planned(keras.Sequential([keras.Input((WIDTH,)), block("backbone_224")]), checkpointing=True)


def test_checkpointing_says_if_it_covers_little():
    model = nn.Sequential(nn.Sequential(nn.Linear(WIDTH, WIDTH)), nn.Linear(WIDTH, 3 * WIDTH))
    report = planned(model, example_inputs=torch.ones(2, WIDTH), checkpointing=True)
    assert any("Only 25% of the forward MACs" in note for note in report.notes)


def test_a_models_own_mixed_precision_is_the_default_and_can_be_replaced():
    def step(dtype, **options):
        layers = [keras.layers.Dense(HIDDEN, activation="relu", dtype=dtype) for _ in range(3)]
        return planned(keras.Sequential([keras.Input((HIDDEN,)), *layers]), batch=4096, **options).step

    assert step("mixed_float16").precision == "16-mixed"
    assert step("mixed_float16", precision="32-true").peak_bytes == step("float32").peak_bytes


def test_a_float32_layer_keeps_its_type_beside_mixed_ones():
    def peak(dtype):
        layers = [keras.layers.Dense(HIDDEN, dtype="mixed_float16")]
        layers += [keras.layers.Activation("tanh", dtype=dtype) for _ in range(16)]
        return planned(keras.Sequential([keras.Input((HIDDEN,)), *layers]), batch=4096).step.peak_bytes

    assert peak("float32") - peak("mixed_float16") >= 16 * 4096 * HIDDEN * 2


def embedded(layer, params, ids):
    x = jnp.take(params["table"], ids, axis=0)
    for _ in range(2):
        x = layer(lambda kernel, x: jnp.tanh(x @ kernel))(params["kernel"], x)
    return x[:, 0] @ params["table"][:10].T


def normed(layer, params, ids):
    def block(params, x):
        return jnp.tanh(x @ (params["gain"] * params["kernel"] / jnp.linalg.norm(params["kernel"], axis=0)))

    return layer(block)(params, params["table"][ids])


def adapted(layer, params, ids):
    def block(params, x):
        return jnp.tanh(x @ (params["kernel"] + params["down"] @ params["down"].T))

    return layer(block)(params, params["table"][ids])


def queried(layer, params, ids):
    queries = jnp.broadcast_to(params["kernel"][:, None], (HIDDEN, len(ids), HIDDEN))
    for _ in range(3):
        queries = layer(lambda kernel, x: jnp.tanh(x @ kernel))(params["kernel"], queries)
    return jnp.einsum("qbw,btw->bqt", queries, params["table"][ids])


def queried_batch_first(layer, params, ids):
    queries = jnp.broadcast_to(params["kernel"], (len(ids), HIDDEN, HIDDEN))
    return layer(lambda kernel, x: jnp.tanh(x @ kernel))(params["kernel"], queries) @ params["table"][ids].mT


def queried_in_a_loop(layer, params, ids):
    x, queries = params["table"][ids], jnp.broadcast_to(params["kernel"], (len(ids), HIDDEN, HIDDEN))
    attend = layer(lambda queries, _: (queries + jax.nn.softmax(queries @ x.mT) @ x, None))
    return jax.lax.scan(attend, jnp.tanh(queries @ params["kernel"]), length=6)[0]


def position_biased(layer, params, ids):
    def block(params, x):
        distances = (jnp.arange(5.0)[:, None] - jnp.arange(5.0))[None, :, :, None]
        bias = jax.nn.relu(distances * params["gain"]) @ params["down"]
        x = x.reshape(len(ids), 5, 4, -1)
        return jax.nn.dot_product_attention(x, x, x, bias=bias.transpose(0, 3, 1, 2))

    return layer(block)(params, params["table"][ids])


NETWORKS = [embedded, normed, adapted, queried, queried_batch_first, queried_in_a_loop, position_biased]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("layer", [lambda block: block, jax.checkpoint], ids=["plain", "checkpointed"])
def test_the_largest_batch_does_not_depend_on_the_batch_that_is_counted(network, layer):
    shapes = {"table": (8000, HIDDEN), "kernel": (HIDDEN, HIDDEN), "gain": (HIDDEN,), "down": (HIDDEN, 4)}
    weights = {name: jnp.zeros(shape) for name, shape in shapes.items()}

    def largest(batch):
        inputs = (weights, jnp.zeros((batch, 5), int))
        return planned(lambda params, ids: network(layer, params, ids), example_inputs=inputs).step.largest_batch

    assert largest(1) == pytest.approx(largest(3001), rel=0.02)


@pytest.mark.parametrize("batch", [1, 4])  # as many as the heads
def test_a_computed_position_bias_is_held_once_for_all_samples(batch):
    def largest(bias):
        text = f"(float[{batch},4,8,8] x) => (float[?,?,?,?] y) {{ {bias} s = Add(x, bias) y = Tanh(s) }}"
        return planned(onnx_model(text, table=(1, 4, 8, 8), up=(8, HIDDEN), down=(HIDDEN, 8))).step.largest_batch

    computed = largest("wide = MatMul(table, up) hidden = Tanh(wide) bias = MatMul(hidden, down)")
    assert computed == pytest.approx(largest("bias = Identity(table)"), rel=0.001)


def test_a_product_before_its_sum_over_one_sample_is_an_activation():
    def largest(batch):
        scale = jax.checkpoint(lambda params, x: jnp.tanh(x * params))
        inputs = (jnp.zeros((HIDDEN, HIDDEN)), jnp.zeros((batch, HIDDEN, HIDDEN)))
        return planned(lambda params, x: scale(params, x), example_inputs=inputs).step.largest_batch

    assert largest(1) == pytest.approx(largest(7), rel=0.02)


@pytest.mark.parametrize("shape", ["24", "3,8"])
def test_a_file_of_one_sample_has_no_largest_batch(shape):
    text = f"(float[{shape}] x) => (float[?,?] y) {{ z = Flatten<axis = 0>(x) y = MatMul(z, w) }}"
    assert planned(onnx_model(text, w=(24, 10))).step.largest_batch is None


def test_a_narrow_input_is_no_mixed_precision():
    def peak(dtype):
        text = f"({dtype}[4096,8] x) => (float[?,?] y) {{ a = Cast<to = 1>(x) b = MatMul(a, w) y = Tanh(b) }}"
        return planned(onnx_model(text, w=(8, 64)), precision="16-mixed").step.peak_bytes

    assert peak("float16") == pytest.approx(peak("float"), abs=4096 * 8 * 4)


def test_a_file_keeps_its_batch_when_its_output_is_flattened():
    def largest(batch):
        text = f"(float[{batch},5,8] x) => (float[?,?] y) {{ z = MatMul(x, w) y = Flatten<axis = 2>(z) }}"
        return planned(onnx_model(text, w=(8, 8))).step.largest_batch

    assert largest(3) == pytest.approx(largest(1), rel=0.01)


@pytest.mark.parametrize(
    ("layers", "blocks"),
    [
        ("stage.0.fc stage.1.fc stage_1.fc", "stage.0 stage.1 stage_1"),
        ("conv2_block_1.fc conv3_block_1.fc head", "conv2_block_1 conv3_block_1"),
        ("Encoder_0.Block_0.fc Encoder_0.Block_1.fc", "Encoder_0.Block_0 Encoder_0.Block_1"),
        ("Block_0.Dense_0 Dense_0", "Block_0"),
    ],
)
def test_blocks_are_the_outermost_numbered_layers(layers, blocks):
    assert sorted(map(".".join, blocks_among(tuple(x.split(".")) for x in layers.split()))) == blocks.split()


def test_a_checkpoint_around_repeated_blocks():
    def stage():
        return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()) for _ in range(6)))

    model = nn.Sequential(OrderedDict(enc=stage(), enc_2=stage()))
    report = planned(model, example_inputs=torch.ones(1, WIDTH), checkpointing=True)
    assert (report.step.source, report.totals.macs) == ("simulated", (4 * 12 - 1) * WIDTH**2)
    assert report.step.weight_bytes == 12 * 4 * WIDTH**2


def test_a_block_that_flax_computes_again_is_not_checkpointed_twice():
    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            return jnp.tanh(linen.Dense(WIDTH, use_bias=False)(x))

    class Network(linen.Module):
        @linen.compact
        def __call__(self, x):
            for index in range(3):
                x = linen.remat(Block)(name=f"block_{index}")(x)
            return x

    macs = [planned(Network(), input_shapes=(1, WIDTH), checkpointing=x).totals.macs for x in (False, True)]
    assert macs == [(4 * 3 - 1) * WIDTH**2] * 2
