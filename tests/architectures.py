"""Small Keras networks, each with the blocks of a well-known family."""

import keras
from keras import layers

ARCHITECTURES = {}


def architecture(shape, dtype="float32"):
    def register(body):
        def build():
            keras.utils.set_random_seed(0)
            x = keras.Input(shape, batch_size=1, dtype=dtype, name="x")
            return _as_if_trained(keras.Model(x, body(x)))

        ARCHITECTURES[body.__name__] = build
        return build

    return register


def _as_if_trained(model):
    """Exporters drop zero biases and unit scales, and merge equal weights."""
    for weight in model.weights:
        weight.assign(weight + keras.random.uniform(weight.shape, 0.01, 0.1))
    return model


def untrained_efficientnet():
    """Its Normalization has no statistics yet, so each exporter drops another part of the preprocessing."""
    x = keras.Input((16, 16, 3), batch_size=1, name="x")
    scaled = layers.ZeroPadding2D(1)(layers.Normalization()(layers.Rescaling(1 / 255)(x)))
    return keras.Model(x, classify(conv_norm(scaled, 8, 3, "swish")))


ARCHITECTURES["untrained_efficientnet"] = untrained_efficientnet


def conv_norm(x, filters, size=1, activation=None, **options):
    x = layers.BatchNormalization()(layers.Conv2D(filters, size, padding="same", use_bias=False, **options)(x))
    return layers.Activation(activation)(x) if activation else x


def depthwise_norm(x, size=3, **options):
    return layers.BatchNormalization()(layers.DepthwiseConv2D(size, padding="same", use_bias=False, **options)(x))


def classify(x):
    return layers.Dense(5, activation="softmax")(layers.GlobalAveragePooling2D()(x))


@architecture((16, 16, 3))
def resnet(x):
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(conv_norm(x, 8, 3, "relu")))
    return classify(layers.ReLU()(conv_norm(conv_norm(x, 8, 3, "relu"), 12, 3) + conv_norm(x, 12)))


@architecture((16, 16, 3))
def densenet(x):
    x = layers.Conv2D(8, 3)(x)
    grown = layers.Conv2D(4, 3, padding="same", use_bias=False)(layers.ReLU()(layers.BatchNormalization()(x)))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Concatenate()([x, grown])))
    return classify(layers.AveragePooling2D(2)(layers.Conv2D(6, 1, use_bias=False)(x)))


@architecture((16, 16, 3))
def mobilenet_v2(x):
    x = conv_norm(x, 8, 3, "relu6", strides=2)
    return classify(x + conv_norm(layers.ReLU(6.0)(depthwise_norm(conv_norm(x, 16, 1, "relu6"))), 8))


@architecture((16, 16, 3))
def mobilenet_v3(x):
    def hard_sigmoid(x):
        return layers.ReLU(6.0)(x + 3.0) * (1.0 / 6.0)

    x = conv_norm(layers.Rescaling(1 / 127.5, -1)(x), 8, 3, "hard_swish", strides=2)
    wide = layers.Activation("hard_swish")(depthwise_norm(conv_norm(x, 16, 1, "hard_swish"), 5))
    gate = layers.Conv2D(4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    return classify(x + conv_norm(wide * hard_sigmoid(layers.Conv2D(16, 1)(gate)), 8))


@architecture((16, 16, 3))
def efficientnet(x):
    x = layers.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.2, 0.3, 0.4])(layers.Rescaling(1 / 255)(x))
    x = layers.Rescaling([2.1, 2.2, 2.3])(x)
    x = layers.Conv2D(8, 3, strides=2, use_bias=False)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = layers.Activation("swish")(layers.BatchNormalization()(x))
    wide = layers.Activation("swish")(depthwise_norm(conv_norm(x, 16, 1, "swish")))
    gate = layers.Reshape((1, 1, 16))(layers.GlobalAveragePooling2D()(wide))
    gate = layers.Conv2D(16, 1, activation="sigmoid")(layers.Conv2D(4, 1, activation="swish")(gate))
    return classify(x + layers.Dropout(0.2)(conv_norm(wide * gate, 8)))


@architecture((16, 16, 3))
def convnext(x):
    x = layers.LayerNormalization()(layers.Conv2D(8, 4, strides=4)(x))
    y = layers.LayerNormalization()(layers.DepthwiseConv2D(3, padding="same")(x))
    return classify(x + layers.Dense(8)(layers.Dense(32, activation="gelu")(y)))


@architecture((16, 16, 3))
def unet(x):
    skip = layers.PReLU(shared_axes=[1, 2])(layers.GroupNormalization(2)(layers.Conv2D(8, 3, padding="same")(x)))
    x = layers.ELU()(layers.GroupNormalization(4)(layers.Conv2D(16, 3, padding="same")(layers.MaxPooling2D()(skip))))
    up = layers.PReLU()(layers.Conv2DTranspose(8, 2, strides=2)(x))
    x = layers.Concatenate()([up, skip, layers.UpSampling2D()(x)])
    return layers.Conv2D(1, 1, activation="sigmoid")(layers.Conv2D(8, 3, padding="same", activation="elu")(x))


@architecture((16, 16, 3))
def deeplab(x):
    x = layers.LeakyReLU(0.1)(layers.SeparableConv2D(8, 3, strides=2, padding="same")(x))
    x = layers.Concatenate()([conv_norm(x, 4, 3, "relu", dilation_rate=rate) for rate in (1, 3)])
    return layers.Softmax()(layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(3, 1)(x)))


@architecture((20, 4))
def wavenet(x):
    x = layers.Conv1D(8, 1)(x)
    signal, gate = (
        layers.Conv1D(8, 2, padding="causal", dilation_rate=2, activation=f)(x) for f in ("tanh", "sigmoid")
    )
    return layers.Dense(3)(layers.GlobalMaxPooling1D()(x + layers.Conv1D(8, 1)(signal * gate)))


@architecture((12,))
def perceptron(x):
    for activation in ("selu", "softplus", "mish", "softsign", "leaky_relu"):
        x = layers.Dense(16, activation=activation)(x)
    return layers.UnitNormalization()(layers.Dense(8)(x))


def encoder_block(x, **options):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, **options))
    return layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, activation="gelu")(x)))


@architecture((12, 12, 3))
def vision_transformer(x):
    x = encoder_block(layers.Reshape((9, 8))(layers.Conv2D(8, 4, strides=4)(x)))
    return layers.Dense(5)(layers.GlobalAveragePooling1D()(x))


@architecture((6,), "int32")
def masked_encoder(x):
    x = layers.Embedding(20, 8, mask_zero=True)(x)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x)]))
    return layers.Dense(5)(layers.GlobalAveragePooling1D()(x))


@architecture((6,), "int32")
def padded_decoder(x):
    mask = keras.ops.expand_dims(keras.ops.not_equal(x, 0), 1)
    return encoder_block(layers.Embedding(20, 8)(x), attention_mask=mask, use_causal_mask=True)


@architecture((6,), "int32")
def causal_decoder(x):
    return encoder_block(layers.Embedding(20, 8)(x), use_causal_mask=True)


@architecture((6,), "int32")
def masked_lstm(x):
    return layers.Dense(3)(layers.LSTM(5)(layers.Embedding(20, 8, mask_zero=True)(x)))


@architecture((6, 4))
def recurrent(x):
    return layers.Dense(3)(layers.GRU(7)(layers.LSTM(5, return_sequences=True)(x)))
