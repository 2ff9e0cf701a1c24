"""The graph that front ends build and the backend counts. It imports neither of them, and no framework."""
