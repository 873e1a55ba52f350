"""The config in a run's folder, with the datasets that were registered for it."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

from omegaconf import Container, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config import LazyConfig
from toolkit.config.instantiate import TARGET, ConfigError, find_target
from toolkit.config.nodes import to_node
from toolkit.config.yaml_file import VERSION_KEY, literal
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets.builtin import BUILT_IN
from toolkit.data.datasets.parts import register_if_path
from toolkit.data.datasets.registrations import registration_of
from toolkit.io import storage
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

CONFIG = "config.yaml"
DATASETS_KEY = "registered_datasets"
_KEPT_METADATA = re.compile(r"(thing|stuff)_(classes|colors)|keypoint_\w+|ignore_label|evaluator_type")


class RunConfig:
    """Make it before any part is built, since a dataset that a part registers needs no record."""

    def __init__(self, cfg: Mapping[str, Any], copy_to_save: Callable[[], Any]) -> None:
        self._copy_to_save = copy_to_save
        _register_paths(plain(cfg))
        self._calls = {
            name: call
            for name in texts_in(plain(cfg))
            if _is_users(name) and (call := registration_of(name)) is not None
        }

    def save(self, folder: storage.StrPath) -> None:
        """Call it once the datasets are loaded, when their classes are known."""
        path = storage.join(folder, CONFIG)
        if storage.exists(path) and not is_saved_config(path):
            logger.info("No copy of the config is kept, since %s is somebody's own file.", path)
            return
        datasets = {}
        for name, (register, arguments) in self._calls.items():
            metadata = MetadataCatalog.get(name).as_dict()
            kept = {key: value for key, value in metadata.items() if _KEPT_METADATA.fullmatch(key)}
            datasets[name] = _literal({"register": {TARGET: register, **arguments}, "metadata": kept})
        try:
            cfg = self._copy_to_save()
            if datasets:
                cfg[DATASETS_KEY] = to_node(plain(cfg.get(DATASETS_KEY) or {}) | datasets)
            LazyConfig.save(cfg, path)
        except (ConfigError, OmegaConfBaseException) as error:
            if storage.exists(path):  # it describes another run
                storage.remove(path)
            logger.warning("No copy of the config is kept, so testing and resuming need yours. %s", error)


def _register_paths(node: Any) -> None:
    """Register each path that stands for the `names` of a loader's dataset."""
    if isinstance(node, dict):
        if isinstance(dataset := node.get("dataset"), dict):
            for name in texts_in(dataset.get("names")):
                register_if_path(name)
        for child in node.values():
            _register_paths(child)


def is_saved_config(path: str) -> bool:
    return storage.is_file(path) and VERSION_KEY.encode() in storage.read_bytes(path)


def register_saved_datasets(cfg: Mapping[str, Any]) -> None:
    """Register those of a saved config's datasets that this program has not.

    One whose files are gone still gets its metadata, and fails only when it is loaded.
    """
    datasets = plain(cfg.get(DATASETS_KEY) or {}, resolve=True)
    wanted = {name: saved for name, saved in datasets.items() if not _is_users(name)}
    for name in wanted.keys() & BUILT_IN.keys():
        DatasetCatalog.pop(name, None)
        MetadataCatalog.pop(name, None)
    for name, saved in wanted.items():
        arguments = dict(saved["register"])
        try:
            if name not in DatasetCatalog:  # one call may register several splits
                find_target(arguments.pop(TARGET), f"{DATASETS_KEY}.{name}.register")(**arguments)
        except (InputError, OSError) as error:
            DatasetCatalog[name] = partial(_fail, name, str(error))
        metadata = MetadataCatalog.get(name)
        metadata.set(**{key: value for key, value in saved["metadata"].items() if metadata.get(key) is None})


def _fail(name: str, reason: str) -> NoReturn:
    raise InputError(
        f"{reason} If the dataset has moved, give its new place with --data, or change the path of {name!r} "
        f"under {DATASETS_KEY} in the config."
    )


def _is_users(name: str) -> bool:
    return name in DatasetCatalog and DatasetCatalog[name] is not BUILT_IN.get(name)


def plain(value: Any, resolve: bool = False) -> Any:
    """A copy of a config in dicts and lists."""
    if isinstance(value, Container):
        return OmegaConf.to_container(value, resolve=resolve)
    if isinstance(value, dict):
        return {key: plain(item, resolve) for key, item in value.items()}
    return value


def texts_in(value: Any) -> Iterator[str]:
    """Every string among the values of a `plain` config."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _literal(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_literal, value)]
    return literal(value) if isinstance(value, str) else value
