"""Lazy configs and `instantiate`, registries for `{"type": ...}` dicts, and the way in for yacs configs."""

# These two are imported at once, since their modules would otherwise take their names.
from toolkit.config.configurable import configurable as configurable
from toolkit.config.instantiate import instantiate as instantiate
from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)
