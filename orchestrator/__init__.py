"""Sweep file -> graph of steps -> Ray Tune trials -> store -> Parquet. The CLI is its interface."""
