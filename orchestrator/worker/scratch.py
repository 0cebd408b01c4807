"""Where a node keeps its copies of a store's arrays."""

import hashlib
import os
import tempfile
from pathlib import Path

from orchestrator.store.location import Location


def scratch_folder(location: Location) -> Path:
    """This node's scratch space for a store. A resumed sweep finds it again, and clears it."""
    name = hashlib.sha256(f"{os.getuid()} {location}".encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"adaptsweep-{name}"
