"""The output folder, and the store within it: the only record of what is done."""
