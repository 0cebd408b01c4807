"""Exported models: their files, and prediction with them."""
