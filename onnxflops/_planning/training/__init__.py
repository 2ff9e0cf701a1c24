"""A training step on a device: its memory over time, what would make it fit, and the hours that a run takes."""
