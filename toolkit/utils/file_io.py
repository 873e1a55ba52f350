"""The PathManager that every path goes through. Register a handler on it to read from other storage."""

from iopath.common.file_io import HTTPURLHandler, PathHandler
from iopath.common.file_io import PathManager as _PathManager

__all__ = ["PathHandler", "PathManager"]

PathManager = _PathManager()
PathManager.register_handler(HTTPURLHandler())
PathManager.set_logging(False)  # iopath's telemetry hook, which would run on every call
