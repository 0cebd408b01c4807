"""Which adaptsweep, and which libraries, are installed here."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

_PACKAGES = ("adaptation", "evaluation", "orchestrator")
_LIBRARIES = ("torch", "torchvision", "timm", "ray", "numpy", "pandas", "pyarrow", "pillow")


@cache
def fingerprint() -> str:
    """The version and a hash of the source, as two checkouts may differ under one version."""
    root, digest = Path(str(files("orchestrator"))).parent, hashlib.sha256()
    for package in _PACKAGES:
        for file in sorted((root / package).rglob("*")):
            if file.suffix in (".py", ".html"):
                digest.update(file.read_bytes())
    return f"{version('adaptsweep')}+{digest.hexdigest()[:8]}"


def versions() -> dict[str, str]:
    own = {"adaptsweep": fingerprint(), "python": platform.python_version()}
    return own | {library: version(library) for library in _LIBRARIES}
