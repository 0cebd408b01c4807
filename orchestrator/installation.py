"""Which adaptsweep, and which libraries, are installed here."""

import hashlib
import platform
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PACKAGES = ("adaptation", "evaluation", "orchestrator")
_LIBRARIES = ("torch", "torchvision", "timm", "ray", "numpy", "pandas", "pyarrow", "pillow")


def import_own_packages() -> None:
    """Import our packages from this installation, even if a user's evaluation.py comes first."""
    sys.path.insert(0, str(_ROOT))
    try:
        modules = list(map(import_module, _PACKAGES))
    finally:
        sys.path.remove(str(_ROOT))
    for module in modules:
        if not (module.__file__ and Path(module.__file__).parents[1].samefile(_ROOT)):
            raise ImportError(
                f"adaptsweep has a package called {module.__name__}, but {module} was imported "
                "under that name first. Rename it."
            )


@cache
def fingerprint() -> str:
    """Return the version and a hash of the source, which may differ under one version."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for file in sorted((_ROOT / package).rglob("*")):
            if file.suffix in (".py", ".html"):
                digest.update(file.read_bytes())
    return f"{version('adaptsweep')}+{digest.hexdigest()[:8]}"


def versions() -> dict[str, str]:
    own = {"adaptsweep": fingerprint(), "python": platform.python_version()}
    return own | {library: version(library) for library in _LIBRARIES}
