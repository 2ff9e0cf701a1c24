"""Make a benchmark's models, with random weights: `python benchmarks/models.py NAME FOLDER`."""

import sys
from pathlib import Path


def mobilenet_v2(folder: Path) -> None:
    """A frozen graph with an unknown batch."""
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = keras.applications.MobileNetV2(weights=None)
    traced = tf.function(lambda x: model(x, training=False))
    frozen = convert_variables_to_constants_v2(
        traced.get_concrete_function(tf.TensorSpec((None, 224, 224, 3), name="x"))
    )
    (folder / "mobilenet_v2.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())


def bert_base(folder: Path) -> None:
    """One file with embedded weights, at 128 tokens."""
    import torch
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(use_cache=False, attn_implementation="eager"), add_pooling_layer=False).eval()
    tokens = torch.zeros((1, 128), dtype=torch.int64)
    torch.onnx.export(model, (tokens,), folder / "bert_base.onnx", dynamo=True, external_data=False, verbose=False)


def mixed(folder: Path, size: int = 20_000) -> None:
    """Nodes in layers of random widths and kinds, so that no block repeats."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, save

    random = np.random.default_rng(0)
    nodes, weights, x, width = [], [], "x", 8
    while len(nodes) < size:
        layer, wide = f"layer{len(nodes)}", int(random.integers(4, 64))
        steps = [("MatMul", (width, wide)), ("Add", (wide,))]
        steps += [
            (str(op), None) for op in random.choice(["Relu", "Tanh", "Sigmoid", "Softmax"], random.integers(1, 4))
        ]
        for index, (op, shape) in enumerate(steps):
            name = f"{layer}/{op}_{index}"
            if shape:
                weights.append(numpy_helper.from_array(np.ones(shape, np.float32), f"{name}.weight"))
            nodes.append(helper.make_node(op, [x, f"{name}.weight"] if shape else [x], [x := f"{name}:0"], name))
        width = wide
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, n)) for name, n in (("x", 8), (x, width))]
    graph = helper.make_graph(nodes, "mixed", ends[:1], ends[1:], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / "mixed.onnx")


def chains(folder: Path) -> None:
    """Residual blocks of five nodes, each with weights of its own."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, save

    for size in (5_000, 50_000):
        nodes, weights = [], []
        for block in range(size // 5):
            x, h, b, r, s, y = f"x{block}", f"h{block}", f"b{block}", f"r{block}", f"s{block}", f"x{block + 1}"
            steps = [("MatMul", [x, f"w{block}"], h), ("Add", [h, f"bias{block}"], b), ("Relu", [b], r)]
            steps += [("Add", [r, x], s), ("Softmax", [s], y)]
            nodes += [
                helper.make_node(op, inputs, [out], f"block{block}/{op}_{i}")
                for i, (op, inputs, out) in enumerate(steps)
            ]
            weights += [
                numpy_helper.from_array(np.ones(shape, np.float32), f"{name}{block}")
                for name, shape in (("w", (8, 8)), ("bias", 8))
            ]
        x, y = (helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, (1, 8)) for index in (0, size // 5))
        graph = helper.make_graph(nodes, "chain", [x], [y], weights)
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / f"chain_{size}.onnx")


def edited_chains(folder: Path) -> None:
    """50,000 nodes, each a layer that is named by its place: as they are, with one more, and at another width too."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, save

    ops = ["MatMul", "Tanh"] * 25_000
    edited = [*ops[:100], "Softmax", *ops[100:]]
    for name, steps, width in (("before", ops, 8), ("inserted", edited, 8), ("widened", edited, 12)):
        nodes, weights = [], []
        for place, op in enumerate(steps):
            own = [f"w{place}"] if op == "MatMul" else []
            nodes.append(helper.make_node(op, [f"x{place}", *own], [f"x{place + 1}"], f"layer_{place}"))
            weights += [numpy_helper.from_array(np.ones((width, width), np.float32), weight) for weight in own]
        x, y = (helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, (1, width)) for index in (0, len(steps)))
        graph = helper.make_graph(nodes, "chain", [x], [y], weights)
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / f"{name}.onnx")


def zoo(folder: Path) -> None:
    """200 different small Keras networks, as an architecture search would leave them."""
    import keras

    for index in range(200):
        layers = [keras.layers.Conv2D(4 + index // 4, 3, activation="relu") for _ in range(1 + index % 4)]
        head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10, activation="softmax")]
        keras.Sequential([keras.Input((32, 32, 3)), *layers, *head]).save(folder / f"candidate_{index:03}.keras")


def configs(folder: Path) -> None:
    """Of DeepSeek-V3, gpt-oss-120b, and Llama 3 8B, 70B and 405B."""
    import transformers

    transformers.DeepseekV3Config(dtype="bfloat16").save_pretrained(folder / "deepseek_v3")
    sizes = {
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 8192,
    }
    transformers.LlamaConfig(dtype="bfloat16", **sizes).save_pretrained(folder / "llama_8b")
    for name, layers, heads, inner in (("llama_70b", 80, 64, 28672), ("llama_405b", 126, 128, 53248)):
        sizes |= {"num_hidden_layers": layers, "num_attention_heads": heads, "intermediate_size": inner}
        transformers.LlamaConfig(dtype="bfloat16", hidden_size=128 * heads, **sizes).save_pretrained(folder / name)
    transformers.GptOssConfig(dtype="bfloat16").save_pretrained(folder / "gpt_oss_120b")


if __name__ == "__main__":
    makers = (mobilenet_v2, bert_base, chains, mixed, edited_chains, zoo, configs)
    {maker.__name__: maker for maker in makers}[sys.argv[1]](Path(sys.argv[2]))
