import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count, count_validated, layer_macs, numbers
from onnxflops import ModelError

both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def stack(k, shape, *layers, **options):
    x = inputs = k.Input(shape, name="x", **options)
    for layer in layers:
        x = layer(x)
    return k.Model(inputs, x)


LAYERS = {
    "gru": ((5, 3), lambda L: [L.GRU(4)], 5 * 3 * 4 * (3 + 4)),
    "simple rnn": ((5, 3), lambda L: [L.SimpleRNN(4, return_sequences=True)], 5 * 4 * (3 + 4)),
    "bidirectional": ((5, 3), lambda L: [L.Bidirectional(L.LSTM(4, return_sequences=True))], 2 * 5 * 4 * 4 * 7),
    "masked": ((5, 3), lambda L: [L.Masking(), L.LSTM(4, return_sequences=True), L.GRU(2)], 5 * (16 * 7 + 6 * 6)),
    "conv lstm": ((3, 6, 6, 2), lambda L: [L.ConvLSTM2D(4, 3, padding="same")], 3 * 36 * 4 * 4 * 9 * (2 + 4)),
    "time distributed": ((3, 6, 6, 2), lambda L: [L.TimeDistributed(L.Conv2D(4, 3))], 3 * 16 * 4 * 9 * 2),
    "dilated": ((17, 4), lambda L: [L.Conv1D(8, 3, dilation_rate=3, padding="causal")], 17 * 8 * 3 * 4),
    "grouped": ((6, 6, 4), lambda L: [L.Conv2D(8, 3, groups=2, activation="gelu")], 16 * 8 * 9 * 2),
    "separable": ((6, 6, 4), lambda L: [L.SeparableConv2D(5, 3, depth_multiplier=2)], 16 * 8 * (9 + 5)),
    "transposed": ((5, 5, 4), lambda L: [L.Conv2DTranspose(2, 3, 2, "same"), L.UpSampling2D()], 25 * 4 * 9 * 2),
    "norms": ((5, 8), lambda L: [L.LayerNormalization(), L.Dense(6), L.BatchNormalization(), L.PReLU()], 5 * 8 * 6),
}


@both
@pytest.mark.parametrize(("shape", "layers", "macs"), LAYERS.values(), ids=LAYERS)
def test_layers(k, shape, layers, macs):
    model = stack(k, shape, *layers(k.layers))
    report = count_validated(model)
    assert (report.totals.macs, report.totals.params) == (macs, model.count_params())


@both
def test_state_is_work_but_no_parameter_and_is_left_unchanged(k):
    lstm = k.layers.LSTM(4, stateful=True)
    model = stack(k, (1, 3), lstm, batch_size=2)
    model(numbers(2, 1, 3))
    before = [state.numpy() for state in lstm.states]
    report = count_validated(model)
    assert (report.totals.macs, report.totals.params) == (2 * 16 * (3 + 4), 16 * (3 + 4 + 1))
    np.testing.assert_array_equal([state.numpy() for state in lstm.states], before)


@both
def test_rows_carry_the_authors_names(k):
    inner = k.Sequential([k.layers.Dense(4, name="up_1"), k.layers.BatchNormalization(name="norm")], name="block")
    shared = k.layers.Dense(4, name="twice", trainable=False)
    report = count_validated(stack(k, (2, 3), inner, shared, shared, k.layers.GRU(1, name="memory")))
    assert layer_macs(report) == {"block/up_1": 2 * 12, "twice": 2 * 2 * 16, "memory": 2 * 3 * 5}
    params = {layer.name: layer.params for layer in report.layers}
    assert params == {"block/up_1": 16, "block/norm": 16, "twice": 20, "memory": 3 * (5 + 2)}
    assert (report.totals.trainable_params, report.totals.batch_norm_statistics) == (16 + 8 + 21, 8)


@both
def test_dict_inputs_and_embeddings(k):
    inputs = {"words": k.Input((None,), dtype="int32", name="w"), "extra": k.Input((3,), name="e")}
    text = k.layers.LSTM(2)(k.layers.Embedding(10, 4, mask_zero=True)(inputs["words"]))
    model = k.Model(inputs, {"score": k.layers.Dense(1)(k.layers.Concatenate()([text, inputs["extra"]]))})
    report = count_validated(model, input_shapes={"words": (1, 7)})
    assert report.totals.macs == 7 * 8 * (4 + 2) + 5
    assert [item.name for item in (*report.inputs, *report.outputs)] == ["extra", "words", "score"]


@both
def test_unbuilt_models_stay_unbuilt(k):
    class Net(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.head = k.layers.Dense(4, name="head")

        def call(self, left, right):
            return self.head(left) + self.head(right)

    net, sequential = Net(), k.Sequential([k.layers.Dense(4)])
    assert layer_macs(count_validated(net, example_inputs=(numbers(2, 3), numbers(2, 3)))) == {"head": 2 * 2 * 12}
    assert count_validated(sequential, input_shapes=(1, 5)).totals.params == 5 * 4 + 4
    assert not (net.built or net.head.built or sequential.built)


@both
def test_a_new_input_size(k):
    base = stack(k, (8, 8, 3), k.layers.Conv2D(4, 3, name="conv"))
    pooled = stack(k, (8, 8, 3), base, k.layers.GlobalAveragePooling2D())
    assert count_validated(pooled, input_shapes=(1, 12, 12, 3)).totals.macs == 10 * 10 * 4 * 27
    with pytest.raises(ModelError, match=r"fixed at layer '.*conv'"):
        count(pooled, input_shapes=(1, 8, 8, 6))
    with pytest.raises(ModelError, match="fixed at layer 'head'"):
        count(stack(k, (8, 8, 3), base, k.layers.Flatten(), k.layers.Dense(2, name="head")), input_shapes=(1, 9, 9, 3))
    with pytest.raises(ValueError, match="expected shape"):
        pooled(tf.zeros((1, 12, 12, 3)))


def test_counting_twice_gives_the_same_report():
    model = stack(keras, (4, 3), keras.layers.GRU(2), keras.layers.Dense(2))
    assert count(model).nodes == count(model).nodes


@both
def test_text_preprocessing_is_listed_as_uncounted(k):
    vectorize = k.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=5)
    report = count(stack(k, (1,), vectorize, k.layers.Embedding(4, 3), dtype="string"))
    assert (report.certainty, report.totals.params) == ("lower_bound", 4 * 3)
