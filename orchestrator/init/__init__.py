"""The work of `init`: detecting a data folder's layout and writing a sweep file for it."""
