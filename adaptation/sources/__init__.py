"""Listing the images of folders, tables and public data sets, and splitting them."""
