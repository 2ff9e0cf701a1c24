"""What follows from a priced graph beyond its forward cost: memory, precision, zero weights and training."""
