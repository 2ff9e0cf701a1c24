"""Price a graph: totals, layers, memory, parameters and other tools' conventions."""
