"""Real networks that several tests share."""

import numpy as np

CNN_MACS = 14 * 14 * 8 * 9 * 3 + 6 * 6 * 16 * 9 * 8 + 16 * 10


def keras_cnn():
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((16, 16, 3), batch_size=1, name="image"),
            layers.Conv2D(8, 3, name="stem"),
            layers.BatchNormalization(name="norm"),
            layers.ReLU(name="relu"),
            layers.Conv2D(16, 3, strides=2, activation="relu", name="down"),
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dense(10, activation="softmax", name="head"),
        ],
        name="cnn",
    )


def traced(model):
    import tensorflow as tf

    specs = [tf.TensorSpec((1, *item.shape[1:]), item.dtype, "image") for item in model.inputs]
    return tf.function(lambda image: model(image, training=False)).get_concrete_function(*specs)


def frozen(model):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(traced(model))


def tflite_of(model, int8=False):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen(model)])
    if int8:
        random = np.random.default_rng(0)
        samples = [[random.uniform(-2, 2, (1, *model.inputs[0].shape[1:])).astype(np.float32)] for _ in range(8)]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(samples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def save_small_cnn(folder):
    model = keras_cnn()
    model.save(folder / "cnn.keras")
    model.save(folder / "cnn.h5")
    model.export(folder / "saved", verbose=False)
    (folder / "cnn.pb").write_bytes(frozen(model).graph.as_graph_def().SerializeToString())
    (folder / "cnn.tflite").write_bytes(tflite_of(model))
    (folder / "int8.tflite").write_bytes(tflite_of(model, int8=True))
