"""Which steps a sweep needs, and in what order. Nothing here has side effects."""
