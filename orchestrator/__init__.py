"""Sweep file -> graph of steps -> Ray Tune trials -> store -> Parquet. The CLI is its interface."""

from orchestrator.installation import import_own_packages

import_own_packages()
