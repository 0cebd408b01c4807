"""Facts about this installation and this node."""

import hashlib
import os
import platform
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

from orchestrator.location import Location

_PACKAGES = ("adaptation", "evaluation", "orchestrator")
_LIBRARIES = ("torch", "torchvision", "timm", "ray", "numpy", "pandas", "pyarrow", "pillow")


@cache
def fingerprint() -> str:
    """The version and a hash of the source, as two checkouts may differ under one version."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in _PACKAGES:
        for file in sorted((root / package).rglob("*")):
            if file.suffix in (".py", ".html"):
                digest.update(file.read_bytes())
    return f"{version('adaptsweep')}+{digest.hexdigest()[:8]}"


def versions() -> dict[str, str]:
    own = {"adaptsweep": fingerprint(), "python": platform.python_version()}
    return own | {library: version(library) for library in _LIBRARIES}


def scratch_folder(location: Location) -> Path:
    """This node's scratch space for a store. A resumed sweep finds it again, and clears it."""
    name = hashlib.sha256(f"{os.getuid()} {location}".encode()).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"adaptsweep-{name}"
