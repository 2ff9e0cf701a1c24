"""Keras, SavedModels, frozen graphs, checkpoints and tf.function."""
