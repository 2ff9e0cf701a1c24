"""Measured time beside counted work."""
