"""Planning a sweep, running it as Ray Tune trials, and storing its results. Use it by the CLI."""

from orchestrator.installation import import_own_packages

import_own_packages()
