"""The report: one HTML page that needs no network, with its tables and figures as files."""
