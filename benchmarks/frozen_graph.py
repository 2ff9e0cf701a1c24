"""MobileNetV2 as a frozen graph: our whole run against tf2onnx and then onnx-tool, and a repeat from the cache."""

import os
import sys
import tempfile

from measure import ONNXFLOPS, made, side_by_side

with tempfile.TemporaryDirectory() as scratch:
    os.environ["ONNXFLOPS_CACHE_DIR"] = scratch
    graph, converted = made("mobilenet_v2") / "mobilenet_v2.pb", f"{scratch}/model.onnx"
    count = [*ONNXFLOPS, "count", graph, "--input-shape", "1,224,224,3"]
    ends = ["--inputs", "x:0[1,224,224,3]", "--outputs", "Identity:0"]
    peer = [
        [sys.executable, "-m", "tf2onnx.convert", "--graphdef", graph, *ends, "--output", converted],
        [sys.executable, "-m", "onnx_tool", "-i", converted],
    ]
    contenders = {
        "onnxflops, validated": [[*count, "--no-cache"]],
        "tf2onnx + onnx-tool": peer,
        "onnxflops, cached": [count],
    }
    ours, theirs, cached = side_by_side(contenders, rounds=3).values()
print(f"our time over the peers': {ours.seconds / theirs.seconds:.2f}")
print(f"cached over first run:    {cached.seconds / ours.seconds:.3f}")
