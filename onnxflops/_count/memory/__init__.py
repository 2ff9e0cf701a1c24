"""Bytes: what weights and activations take, and what each op moves."""
