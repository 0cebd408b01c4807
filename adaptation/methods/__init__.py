"""The ways to adapt a model, one to a file, and the protocols that chain them."""
