"""Draw what a config's training loader yields."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.config import instantiate
from toolkit.data import MetadataCatalog
from toolkit.engine.assembly.config import build_train_loader
from toolkit.engine.assembly.parts import build_task_loader
from toolkit.visualization.sheet import draw_batches


def draw_config(cfg: Mapping[str, Any], **options: Any) -> np.ndarray:
    """`draw_batches` on the loader that training would build, or on each task's in turn."""
    if tasks := list(_values(cfg.get("trainer"), "train_loader")):
        seed = (cfg.get("train") or {}).get("seed")
        sheets = [_draw(build_task_loader(task, seed, n), task, options) for n, task in enumerate(tasks)]
        return np.concatenate(sheets)
    section = (cfg.get("dataloader") or {}).get("train") or cfg.get("train_dataloader")
    return _draw(build_train_loader(cfg), section, options)


def _draw(loader: Any, section: Any, options: Mapping[str, Any]) -> np.ndarray:
    """Draw with the class names and the image format that the loader's `section` of the config implies."""
    names = instantiate(next(_values(section, "names"), None))
    image_format = next(_values(section, "image_format"), "RGB")
    metadata = MetadataCatalog.get(names if isinstance(names, str) else names[0]) if names else None
    return draw_batches(loader, metadata, image_format=image_format, **options)


def _values(node: Any, key: str) -> Iterator[Any]:
    """The values of `key` at any depth of a config, outer ones first."""
    if isinstance(node, Mapping):
        if key in node:
            yield node[key]
        node = list(node.values())
    if isinstance(node, Sequence) and not isinstance(node, str):
        for child in node:
            yield from _values(child, key)
