from toolkit.utils.registry import Registry as Registry

from .config import CfgNode as CfgNode
from .config import get_cfg as get_cfg
from .config import global_cfg as global_cfg
from .config import set_global_cfg as set_global_cfg
from .configurable import configurable as configurable
from .instantiate import instantiate as instantiate
from .lazy import LazyCall as LazyCall
from .lazy import LazyConfig as LazyConfig
from .registries import DATASETS as DATASETS
from .registries import MODELS as MODELS
from .registries import TRANSFORMS as TRANSFORMS
