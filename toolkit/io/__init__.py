"""Storage, atomic writing and image decoding."""

from toolkit.io.storage import register_store
from toolkit.io.store import Store

__all__ = ["Store", "register_store"]
