"""Evaluators, scoring from files, and diagnostics. Scoring files never imports torch."""

from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)
