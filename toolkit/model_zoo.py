"""The `model_zoo` package, at Detectron2's path."""

from model_zoo import get, get_config, get_config_file, list_configs

__all__ = ["get", "get_config", "get_config_file", "list_configs"]
