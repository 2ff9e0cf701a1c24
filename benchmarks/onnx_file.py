"""BERT-base as one ONNX file against onnx-tool and onnxsim, and how our time grows with the number of nodes."""

import sys

from measure import ONNXFLOPS, made, side_by_side

ONNXSIM = "import onnx, sys; from onnxsim.model_info import ModelInfo; print(ModelInfo(onnx.load(sys.argv[1])).macs)"
INFER = "import onnx, sys; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))"

bert = made("bert_base") / "bert_base.onnx"
print(f"{bert.name}: {bert.stat().st_size / 1e6:.0f} MB")
contenders = {
    "onnxflops": [[*ONNXFLOPS, "count", bert, "--no-cache"]],
    "onnx-tool": [[sys.executable, "-m", "onnx_tool", "-i", bert]],
    "onnxsim": [[sys.executable, "-c", ONNXSIM, bert]],
    "import onnx": [[sys.executable, "-c", "import onnx"]],
}
ours, *peers, floor = side_by_side(contenders, rounds=9).values()
print(f"faster peer's time over ours: {min(peer.seconds for peer in peers) / ours.seconds:.2f}")
print(f"our time over `import onnx`:  {ours.seconds / floor.seconds:.2f}")

mixed = made("mixed") / "mixed.onnx"
contenders = {
    "20,000 mixed nodes": [[*ONNXFLOPS, "count", mixed, "--no-cache"]],
    "load and infer_shapes": [[sys.executable, "-c", INFER, mixed]],
}
ours, floor = side_by_side(contenders, rounds=5).values()
print(f"our time over onnx's inference: {ours.seconds / floor.seconds:.2f}")

chains = {size: made("chains") / f"chain_{size}.onnx" for size in (5_000, 50_000)}
contenders = {f"{size:,} nodes": [[*ONNXFLOPS, "count", path, "--no-cache"]] for size, path in chains.items()}
small, large = side_by_side(contenders, rounds=3).values()
print(f"ten times the nodes, times the time: {large.seconds / small.seconds:.1f}")
