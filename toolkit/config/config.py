"""yacs configs, for projects that use them. They reach the library through `@configurable`."""

from typing import IO, Any

from fvcore.common.config import CfgNode as _FvcoreCfgNode

from toolkit.config.configurable import configurable
from toolkit.io.storage import open_binary

__all__ = ["CfgNode", "configurable", "get_cfg", "global_cfg", "set_global_cfg"]


class CfgNode(_FvcoreCfgNode):
    """A yacs node whose files may lie in any store, and inherit from another with `_BASE_`."""

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[Any]:
        return open_binary(filename)

    def merge_from_file(self, cfg_filename: Any, allow_unsafe: bool = True) -> None:
        """Merge a YAML file. With `allow_unsafe`, its Python tags run code, as Detectron2's files need."""
        super().merge_from_file(str(cfg_filename), allow_unsafe)


def get_cfg() -> CfgNode:
    """A new config with Detectron2's defaults.

    The sections that describe a network, such as `MODEL.RESNETS`, also take any other key.
    """
    from toolkit.config.defaults import _C  # It is made of this module's CfgNode.

    return _C.clone()


global_cfg = CfgNode()


def set_global_cfg(cfg: CfgNode) -> None:
    """Make `global_cfg` hold the keys of `cfg`, for experiments. The library itself never reads it."""
    global_cfg.clear()
    global_cfg.update(cfg)
