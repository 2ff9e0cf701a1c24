"""Training a module: a step that runs without weights, adapters, and the calls that a meter watches."""
