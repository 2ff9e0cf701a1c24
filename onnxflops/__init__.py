"""Count the MACs, FLOPs and parameters of a neural network."""
