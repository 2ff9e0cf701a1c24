"""A diff of two graphs of 50,000 nodes, against counting the same two."""

from measure import ONNXFLOPS, made, side_by_side

folder = made("edited_chains")
before, inserted, widened = (folder / f"{name}.onnx" for name in ("before", "inserted", "widened"))
contenders = {
    "count both": [[*ONNXFLOPS, "count", model, "--no-cache"] for model in (before, inserted)],
    "diff, one layer inserted": [[*ONNXFLOPS, "diff", before, inserted, "--no-cache"]],
    "diff, every layer changed": [[*ONNXFLOPS, "diff", before, widened, "--no-cache"]],
}
counts, *diffs = side_by_side(contenders, rounds=3).values()
print("the diffs' time over the counts':", " and ".join(f"{diff.seconds / counts.seconds:.2f}" for diff in diffs))
