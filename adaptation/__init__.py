"""Reading images and adapting a pretrained model to them. Only the names below are public."""

from adaptation.lazy import exports

_MODULES = {"InputError": ".errors", "load_model": ".inference.adapted_model"}
__all__ = list(_MODULES)
__getattr__ = exports(__name__, _MODULES)
