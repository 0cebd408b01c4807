"""Looking after an output folder: freeing its disk space, and migrating old formats."""
