"""A sweep's results: writing and reading its tables, and its summary, report and mistakes."""
