"""Counts Keras models on the backend that KERAS_BACKEND names, and prints the reports as JSON."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from keras import layers, ops

import onnxflops

BACKEND = keras.backend.backend()
SEEN_BY_OTHERS = []


def functional():
    image = keras.Input((8, 8, 3), name="image")
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(layers.Rescaling(0.5)(image)))
    x = layers.Reshape((4, 64))(ops.tanh(x) + x)
    return keras.Model(image, layers.GRU(2)(layers.Dropout(0.5)(x)), name="functional")


class Block(layers.Layer):
    """Its config could not be saved: it takes a layer."""

    def __init__(self, inner):
        super().__init__()
        self.attention, self.inner = layers.MultiHeadAttention(2, 4), inner

    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:])

    def call(self, x):
        self.add_loss(ops.sum(x))
        if keras.backend.backend() == "tensorflow":
            SEEN_BY_OTHERS.append(ThreadPoolExecutor().submit(lambda: type(ops.ones(1)).__module__).result())
        return self.inner(self.gain * x + self.attention(x, x))


class Subclassed(keras.Model):
    def __init__(self, block):
        super().__init__()
        self.embedding, self.block = layers.Embedding(20, 8), block

    def call(self, tokens):
        return {"logits": self.block(self.embedding(tokens))}


class OwnOps(layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], 3))

    def call(self, x):
        library = sys.modules[{"jax": "jax.numpy"}.get(BACKEND, BACKEND)]
        return library.matmul(x, self.kernel.value)


def counted(model, **options):
    try:
        return onnxflops.count(model, **options).to_dict()
    except onnxflops.ModelError as error:
        return str(error)


def scenes():
    keras.utils.clear_session()  # layers are numbered as in a new process
    keras.utils.set_random_seed(0)
    model, image = functional(), np.ones((1, 8, 8, 3), "float32")
    subclassed = Subclassed(Block(layers.Dense(5)))
    own_ops = keras.Sequential([layers.Dense(5, name="first"), OwnOps(name="own"), layers.Dropout(0.5)])
    before = model(image)
    results = {
        "functional": counted(model, input_shapes=(2, 8, 8, 3)),
        "subclassed": counted(subclassed, example_inputs=ops.ones((1, 6), "int32")),
        "own_ops": counted(own_ops, input_shapes=(1, 4), training=True),
        "misfit": counted(model, input_shapes=(1, 6, 6, 3)),
        "seen_by_others": sorted({name.partition(".")[0] for name in SEEN_BY_OTHERS}),
    }
    if BACKEND == "jax":
        wrapped = layers.JaxLayer(lambda params, inputs: inputs @ params, params=np.eye(4, 3, dtype="float32"))
        results["wrapped"] = counted(keras.Sequential([keras.Input((4,)), wrapped]))
    after = model(image)
    results["unchanged"] = type(after) is type(before) and bool(ops.all(after == before)) and not subclassed.weights
    return json.dumps(results)


if __name__ == "__main__":
    print(scenes())
