import numpy as np
import pytest
import tensorflow as tf

import onnxflops


@pytest.mark.parametrize("framework", ["keras", "tf_keras"])
def test_a_subclass_is_counted_as_it_was_made_and_can_still_be_built_at_another_size(framework):
    keras = pytest.importorskip(framework)

    class Plain(keras.Model):
        def __init__(self, units=100):
            super().__init__()
            self.blocks = [keras.layers.Dense(units), keras.Sequential([keras.layers.Dense(2)])]

        def call(self, x):
            return self.blocks[1](self.blocks[0](x))

    model = Plain(4)
    for features in (5, 6):
        report = onnxflops.count(model, input_shapes=(1, features))
        assert (report.totals.macs, report.totals.params) == (features * 4 + 4 * 2, features * 4 + 4 + 4 * 2 + 2)
        assert report.validation.status == "passed"
        assert not model.built
        assert model.blocks[0].weights == []
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((3, 7), np.float32), np.ones((3, 2), np.float32))
    assert [tuple(weight.shape) for weight in model.trainable_weights] == [(7, 4), (4,), (4, 2), (2,)]


@pytest.mark.parametrize("framework", ["keras", "tf_keras"])
@pytest.mark.parametrize("validate", [True, False])
def test_a_built_model_keeps_no_tensor_of_the_trace(framework, validate):
    keras = pytest.importorskip(framework)

    class Caching(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.table, self.seen = keras.layers.Dense(2), None, []

        def build(self, shape):
            self.dense.build(shape)
            self.built = True

        def call(self, x):
            if self.table is None or self.table.shape != x.shape:
                self.table = tf.cumsum(tf.ones_like(x))
            self.seen.append(result := self.dense(x + self.table))
            return result

    model, longer = Caching(), np.ones((5, 4), np.float32)
    model(longer[:3])
    table, seen = model.table, list(model.seen)
    report = onnxflops.count(model, example_inputs=longer, validate=validate)
    assert (report.totals.macs, report.validation.status) == (5 * 4 * 2, "passed" if validate else "skipped")
    assert model.table is table
    assert [*map(id, model.seen)] == [*map(id, seen)]
    assert model(longer).numpy().shape == (5, 2)
