"""Augmenting batches of images, and the views that an augmented probe trains on."""
