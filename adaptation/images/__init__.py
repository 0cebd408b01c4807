"""Decoding image files, resizing them, and identifying them by their content."""
