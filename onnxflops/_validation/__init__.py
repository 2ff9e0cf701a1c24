"""Prove with onnxruntime that an ONNX graph computes what the original model does."""
