"""Small architectures, written in the ways that make the module tools disagree."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import silu
from torch.nn.utils import parametrizations, prune


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def unit(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def head(width):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, 5))


def alexnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.LocalResponseNorm(3), nn.MaxPool2d(2), nn.Conv2d(4, 6, 3), nn.PReLU(6)),
        *(nn.AvgPool2d(2, 2, 1, ceil_mode=True, count_include_pad=False), nn.AdaptiveAvgPool2d((3, 2))),
        *(nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(24, 5), nn.Softmax(1)),
    )


def resnet():
    def block(x, first, second, relu):
        return relu(second(relu(first(x))) + x)

    inner = Net(block, unit(4, 4, activation=nn.Identity), unit(4, 4, activation=nn.Identity), nn.ReLU(inplace=True))
    return nn.Sequential(unit(3, 4, 7, 2), nn.MaxPool2d(3, 2, 1), inner, head(4))


def mobilenet():
    def excite(x, down, up):
        return x.mul(torch.sigmoid(up(functional.relu(down(functional.adaptive_avg_pool2d(x, 1))))))

    return nn.Sequential(
        *(unit(3, 8, 1, activation=nn.ReLU6), unit(8, 8, 3, 2, groups=8, activation=nn.Hardswish)),
        *(Net(excite, nn.Conv2d(8, 2, 1), nn.Conv2d(2, 8, 1)), head(8)),
    )


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SameConv(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, (1, 1, 1, 1)))


class Dense(nn.Linear):
    pass


def convnext():
    mixer = nn.Sequential(nn.LayerNorm(4), Dense(4, 8), nn.GELU(), nn.Linear(8, 4))
    block = Net(lambda x, a, b: x + b(a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2), SameConv(4, 4, 3, groups=4), mixer)
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), ChannelNorm(4), block, head(4))


def detector():
    """One activation serves all units, and one head both levels."""

    def forward(x, stem, down, pool, up, merge, predict):
        fine = stem(x)
        coarse = pool(down(fine))
        fine = merge(torch.cat([fine, up(coarse)], 1))
        levels = [predict(level).flatten(2) for level in (fine, coarse, functional.max_pool2d(coarse, 1, 2))]
        return torch.cat(levels, 2).softmax(1)

    shared = nn.SiLU()
    units = [unit(*sizes, activation=lambda: shared) for sizes in ((3, 4, 3, 2), (4, 4, 3, 2), (8, 4, 1))]
    return Net(forward, *units[:2], nn.MaxPool2d(5, 1, 2), nn.Upsample(scale_factor=2), units[2], nn.Conv2d(4, 6, 1))


def unet():
    def forward(x, first, second, third, transposed, up, last):
        top = first(x)
        middle = second(functional.avg_pool2d(top, 2))
        bottom = functional.interpolate(third(middle), size=middle.shape[2:], mode="bilinear")
        return up(last(torch.cat([top, transposed(bottom + middle)], 1)))

    second = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.LeakyReLU())
    third = nn.Sequential(nn.Conv2d(6, 6, 3, 2), nn.InstanceNorm2d(6), nn.ELU())
    up = nn.Upsample(scale_factor=1.5, mode="bilinear")
    return Net(forward, unit(3, 4), second, third, nn.ConvTranspose2d(6, 4, 2, 2), up, nn.Conv2d(8, 2, 1))


def vit():
    def forward(x, patches, encoder, attention, last):
        tokens = encoder(patches(x).flatten(2).transpose(1, 2))
        return last(attention(tokens[:, :3], tokens, tokens)[0][:, 0])

    encoder = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True)
    attention = nn.MultiheadAttention(8, 2, batch_first=True, add_bias_kv=True)
    return Net(forward, nn.Conv2d(3, 8, 4, 4), encoder, attention, nn.Linear(8, 5))


def functions():
    def forward(x, layer):
        query, key, value = layer(x)[:, None].chunk(3, -1)
        x = functional.softmax(query @ key.mT, -1).matmul(value)
        x = functional.scaled_dot_product_attention(silu(x), key, value)[:, 0]
        x = torch.bmm(torch.einsum("bid,bjd->bij", x, x), torch.add(x[0, 0], x))
        x = (
            functional.gelu(torch.matmul(x, layer.weight[:4]))
            .mul(2)
            .add(functional.linear(x, layer.weight[:8, :4]) * 2)
        )
        return torch.addmm(x[0, 0], x[0].T, x[0])

    return Net(forward, nn.Linear(8, 12))


def recurrent():
    def forward(x, table, lstm, gru, cell, last):
        state = None
        for step in gru(lstm(table(x))[0])[0].unbind(1):
            state = cell(step, state)
        return last(state[0])

    lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
    last = nn.Sequential(nn.Linear(3, 9), nn.LogSoftmax(-1))
    return Net(forward, nn.Embedding(9, 4), lstm, nn.GRU(6, 5, bias=False, batch_first=True), nn.LSTMCell(5, 3), last)


def oddities():
    """A layer with two parents, one called around its hooks, an unused result, and weights that are derived."""

    def forward(x, first, second, direct, unused, normed, pruned):
        unused(x)
        return pruned(normed(direct.forward(second(first(x)))))

    shared, pruned = nn.Conv2d(3, 3, 3), prune.l1_unstructured(nn.Conv2d(3, 4, 1), "weight", 0.5)
    pruned.weight = pruned.weight.detach()  # or it cannot be copied
    normed = parametrizations.weight_norm(nn.Conv2d(3, 3, 1))
    return Net(forward, nn.Sequential(shared), nn.Sequential(shared), nn.Conv2d(3, 3, 1), unit(3, 2), normed, pruned)


def bert():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}
    return BertModel(BertConfig(vocab_size=9, attn_implementation="eager", **sizes))


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=2, use_cache=False))


IMAGE, TOKENS = torch.ones(1, 3, 16, 20), torch.ones(1, 5, dtype=torch.int64)
MODELS = {
    **{
        build.__name__: (build, IMAGE)
        for build in (alexnet, resnet, mobilenet, convnext, detector, unet, vit, oddities)
    },
    **{build.__name__: (build, TOKENS) for build in (recurrent, bert, gpt2)},
    "functions": (functions, torch.ones(1, 5, 8)),
    "unet on a batch": (unet, torch.ones(3, 3, 16, 20)),
    "vit on a batch": (vit, torch.ones(3, 3, 8, 8)),
}
