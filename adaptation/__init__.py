"""Images in, adapted model out. The names below are public; all else is free to change."""

from adaptation.lazy import exports

_MODULES = {"InputError": ".errors", "load_model": ".models.exported"}
__all__ = list(_MODULES)
__getattr__ = exports(__name__, _MODULES)
