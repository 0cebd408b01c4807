"""From folders, tables and public data sets to checked, split and decoded images."""
