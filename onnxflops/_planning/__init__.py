"""What a finished count means on a device: whether the model fits, and how fast it runs."""
