"""Putting a model to use: the work of `export`, `predict` and `evaluate`."""
