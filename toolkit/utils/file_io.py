"""Detectron2's path to the PathManager. A handler that is registered on it is honoured everywhere."""

from iopath.common.file_io import PathHandler

from toolkit.io.path_manager import PathManager

__all__ = ["PathHandler", "PathManager"]
