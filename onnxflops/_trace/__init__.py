"""From an ONNX model to a flat list of nodes whose shapes are known."""
