import pytest

import onnxflops


@pytest.mark.parametrize("framework", ["keras", "tf_keras"])
def test_a_subclass_without_keyword_arguments_is_counted_and_left_unbuilt(framework):
    keras = pytest.importorskip(framework)

    class Plain(keras.Model):
        def __init__(self, units):
            super().__init__()
            self.head = keras.layers.Dense(units)

        def call(self, x):
            return self.head(x)

    model = Plain(4)
    assert onnxflops.count(model, input_shapes=(1, 5)).totals.macs == 5 * 4
    assert not model.built
    model.head = keras.layers.Dense(9)
    with pytest.raises(onnxflops.ModelError, match="Call it once"):
        onnxflops.count(model, input_shapes=(1, 5))
