"""From a TensorFlow graph to ONNX: what the Keras, SavedModel, frozen graph and checkpoint converters share.

The graph is walked op by op at the final input shapes. TensorFlow infers each op's shapes and tf2onnx writes it in
ONNX; calls, variables and control flow are handled here. So every ONNX node has one source op, and an op that cannot
be converted affects no other.
"""
