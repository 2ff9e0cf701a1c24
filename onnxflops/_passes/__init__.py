"""Graph in, graph out. A pass leaves its input as it was."""
