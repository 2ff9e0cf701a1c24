"""Note what PyTorch runs, as a list of events on symbols. Nothing here knows ONNX."""
