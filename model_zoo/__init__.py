"""Ready-made lazy configs for data, optimisers, schedules and models. Also `toolkit.model_zoo`."""

from pathlib import Path
from typing import Any

from toolkit.config import LazyConfig, instantiate
from toolkit.utils.errors import InputError, unknown_name

__all__ = ["get", "get_config", "get_config_file", "list_configs"]

_CONFIGS = Path(__file__).parent / "configs"


def list_configs() -> list[str]:
    """The path of every config, such as "common/data/coco.py"."""
    return sorted(path.relative_to(_CONFIGS).as_posix() for path in _CONFIGS.rglob("*.py"))


def get_config_file(config_path: str) -> str:
    """Where the config `config_path` is installed."""
    path = _CONFIGS / config_path
    if not (path.suffix == ".py" and path.is_relative_to(_CONFIGS) and path.is_file()):
        raise unknown_name("config in the model zoo", config_path, list_configs())
    return str(path)


def get_config(config_path: str, trained: bool = False) -> Any:
    """A fresh copy of a config. With `trained`, its model starts from published detection weights."""
    cfg = LazyConfig.load(get_config_file(config_path))
    if trained:
        if "trained_overrides" not in cfg:
            raise InputError(f"{config_path} has no trained weights.")
        LazyConfig.apply_overrides(cfg, cfg.trained_overrides)
    return cfg


def get(config_path: str, trained: bool = False, device: str | None = None) -> Any:
    """The model of a config, on `device`: by default a GPU if there is one."""
    import torch

    cfg = get_config(config_path, trained)
    if "model" not in cfg:
        raise InputError(f"{config_path} has no model. Read its other parts with get_config.")
    return instantiate(cfg.model).to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
