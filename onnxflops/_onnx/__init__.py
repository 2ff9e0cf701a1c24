"""Read ONNX files without their weights, and ask onnx or onnxruntime about one node."""
