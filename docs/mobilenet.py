"""MobileNetV2 in three frameworks. Run as a script, it draws the README's picture of their comparison."""

import subprocess
import sys
import tempfile
from pathlib import Path

# Each stage's expansion, channels, blocks and stride.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
BLOCKS = [(times, out, 1 if i else stride) for times, out, blocks, stride in STAGES for i in range(blocks)]


def tensorflow():
    import keras

    return keras.applications.MobileNetV2(weights=None)


def pytorch():
    import torch
    from torch import nn

    def conv(inputs, outputs, size=1, stride=1, groups=1):
        return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    layers, width = [nn.Sequential(*conv(3, 32, 3, 2), nn.ReLU6())], 32
    for times, out, stride in BLOCKS:
        wide = times * width
        parts = [*conv(width, wide), nn.ReLU6()] if times > 1 else []
        parts += [*conv(wide, wide, 3, stride, wide), nn.ReLU6(), *conv(wide, out)]
        layers.append((Residual if width == out else nn.Sequential)(*parts))
        width = out
    head = [nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000), nn.Softmax(1)]
    return nn.Sequential(*layers, *conv(320, 1280), *head), torch.rand(1, 3, 224, 224)


def jax():
    import numpy as np
    from flax import linen

    def conv(x, outputs, size=1, stride=1, groups=1):
        x = linen.Conv(outputs, (size, size), stride, feature_group_count=groups, use_bias=False)(x)
        return linen.BatchNorm(use_running_average=True)(x)

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x, times, out, stride):
            wide = times * x.shape[-1]
            y = linen.relu6(conv(x, wide)) if times > 1 else x
            y = conv(linen.relu6(conv(y, wide, 3, stride, wide)), out)
            return x + y if x.shape == y.shape else y

    class MobileNetV2(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.relu6(conv(x, 32, 3, 2))
            for block in BLOCKS:
                x = Block()(x, *block)
            return linen.softmax(linen.Dense(1000)(linen.relu6(conv(x, 1280)).mean((1, 2))))

    return MobileNetV2(), np.zeros((1, 224, 224, 3), np.float32)


if __name__ == "__main__":
    import shutil

    from playwright.sync_api import sync_playwright

    here = Path(__file__).resolve()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "report.html")
        models = [f"{here.name}:{name}" for name in ("tensorflow", "pytorch", "jax")]
        subprocess.run(
            [sys.executable, "-m", "onnxflops", "compare", *models, "-o", report], cwd=here.parent, check=True
        )
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 966})
        page.goto(report.as_uri())
        page.screenshot(path=here.with_name("report.png"))
