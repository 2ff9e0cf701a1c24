"""Plain data: the traced graph, its values, costs, errors and limits."""
