"""Lazy configs and `instantiate`, registries for `{"type": ...}` dicts, and the way in for yacs configs."""

from typing import TYPE_CHECKING

from toolkit.config.configurable import configurable
from toolkit.config.instantiate import instantiate
from toolkit.utils.lazy import lazy_exports
from toolkit.utils.registry import Registry

if TYPE_CHECKING:
    from toolkit.config.config import CfgNode as CfgNode
    from toolkit.config.config import get_cfg as get_cfg
    from toolkit.config.config import global_cfg as global_cfg
    from toolkit.config.config import set_global_cfg as set_global_cfg
    from toolkit.config.lazy import LazyCall as LazyCall
    from toolkit.config.lazy import LazyConfig as LazyConfig

DATASETS = Registry("datasets")
MODELS = Registry("models")
TRANSFORMS = Registry("transforms")

__getattr__, _lazy = lazy_exports(
    __name__,
    {"config": ["CfgNode", "get_cfg", "global_cfg", "set_global_cfg"], "lazy": ["LazyCall", "LazyConfig"]},
)
__all__ = ["DATASETS", "MODELS", "TRANSFORMS", "Registry", "configurable", "instantiate"]
__all__ += _lazy
