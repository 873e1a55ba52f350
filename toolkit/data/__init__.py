"""Catalogs, samplers, mappers and loaders. Registering and reading datasets does not import torch."""

from toolkit.data import datasets as datasets  # It registers the built-in ones.
from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)
