"""Pictures of datasets and predictions, and the HTML report. Drawing arrays does not import torch."""

from toolkit.utils.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)
