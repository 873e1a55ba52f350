"""The loader: what to load next (`source`), the processes that load it, and how samples come back."""

from toolkit.data.loading.loader import Loader

__all__ = ["Loader"]
