"""What a sweep leaves for its user: the tables, the summary, the report and exports."""
