"""One architecture has the same MACs and FLOPs in Flax, Keras and PyTorch."""

import keras
import pytest
import torch
from flax import linen
from keras import layers
from torch import nn

from jax_parts import count, normal, work


class FlaxCnn(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.BatchNorm(use_running_average=True)(linen.Conv(8, (3, 3))(x)))
        x = linen.max_pool(x, (2, 2), (2, 2))
        x = linen.silu(linen.Conv(8, (3, 3), feature_group_count=8)(x))
        x = linen.avg_pool(linen.ConvTranspose(4, (2, 2), (2, 2))(x), (2, 2), (2, 2))
        return linen.softmax(linen.Dense(10)(x.mean((1, 2))))


def cnn():
    in_keras = keras.Sequential([
        keras.Input((16, 16, 3)), layers.Conv2D(8, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(),
        layers.MaxPool2D(), layers.DepthwiseConv2D(3, padding="same", activation="silu"),
        layers.Conv2DTranspose(4, 2, 2), layers.AveragePooling2D(2), layers.GlobalAveragePooling2D(),
        layers.Dense(10, activation="softmax"),
    ])  # fmt: skip
    in_torch = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.SiLU(), nn.ConvTranspose2d(8, 4, 2, 2), nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 10), nn.Softmax(1),
    )  # fmt: skip
    x = normal(1, 16, 16, 3)
    macs = 256 * 8 * 27 + 64 * 8 * 9 + 64 * 8 * 4 * 4 + 4 * 10
    other = 256 * 8 + 3 * 64 * 8 + 2 * 64 * 8 + 4 * 64 * 4 + 64 * 4 + 5 * 10
    return FlaxCnn(), in_keras, in_torch, x, x.transpose(0, 3, 1, 2).copy(), (macs, other)


class FlaxBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = x + linen.MultiHeadDotProductAttention(4)(linen.LayerNorm()(x))
        return x + linen.Dense(16)(linen.gelu(linen.Dense(32)(linen.LayerNorm()(x))))


def transformer_block():
    start = keras.Input((6, 16))
    normed = layers.LayerNormalization()(start)
    middle = start + layers.MultiHeadAttention(4, 4)(normed, normed)
    end = middle + layers.Dense(16)(layers.Dense(32, activation="gelu")(layers.LayerNormalization()(middle)))
    in_torch = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True, norm_first=True)
    x = normal(1, 6, 16)
    macs = 4 * 6 * 16 * 16 + 2 * 6 * 6 * 16 + 2 * 6 * 16 * 32
    other = 2 * (7 + 1) * 6 * 16 + 5 * 4 * 6 * 6 + 5 * 6 * 32
    return FlaxBlock(), keras.Model(start, end), in_torch, x, x, (macs, other)


def lstm():
    in_keras = keras.Sequential([keras.Input((5, 6)), layers.LSTM(8, return_sequences=True)])
    x, expected = normal(1, 5, 6), (5 * 4 * 8 * (6 + 8), 5 * 8 * 13)
    return linen.RNN(linen.OptimizedLSTMCell(8)), in_keras, nn.LSTM(6, 8, batch_first=True), x, x, expected


@pytest.mark.parametrize("architecture", [cnn, transformer_block, lstm])
def test_the_frameworks_agree_with_the_formula(architecture):
    in_flax, in_keras, in_torch, x, for_torch, expected = architecture()
    reports = {
        "Flax": count(in_flax, x),
        "Keras": count(in_keras, input_shapes=x.shape),
        "PyTorch": count(in_torch, torch.from_numpy(for_torch)),
    }
    assert {name: work(report) for name, report in reports.items()} == dict.fromkeys(reports, expected)
