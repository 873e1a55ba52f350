"""Turn plain containers into OmegaConf nodes that may hold any object."""

from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.instantiate import config_error


def to_node(value: dict[Any, Any] | list[Any]) -> Any:
    try:
        return OmegaConf.create(value, flags={"allow_objects": True})
    except OmegaConfBaseException as error:
        raise config_error(error.full_key or "config", error) from error
