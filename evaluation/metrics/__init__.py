"""The metrics of one run, computed from its model's predictions."""
