"""Turn a config to the user's own dataset, and to a length in epochs."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolkit.annotations.dataset import choose_split, find_splits
from toolkit.annotations.formats.common.folders import split_kind
from toolkit.config import LazyConfig, instantiate
from toolkit.config.yaml_file import literal
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.data.datasets.parts import register_part
from toolkit.engine.assembly.calls import lazy
from toolkit.io import storage
from toolkit.modeling.adapters.base import Adapter
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

_VALIDATIONS = 10


def train_on(cfg: Any, path: str, split: str | None = None, **reading: Any) -> None:
    """Train on `path`'s training split or on `split`, from the config's published weights if it has any.

    The split "val" validates, or else "test", or else a tenth of the images, which training then leaves out.
    """
    layout = find_splits(path, **reading)
    train = choose_split(layout, split, path) if split else _find(layout.splits, path, "train", "trainval")
    others = [name for name in layout.splits if name != train]
    if any(split_kind(name) in ("val", "test") for name in others):
        val = _find(others, path, "val", "test")
        names = [_register(register_dataset, path, each, split=each, **reading) for each in (train, val)]
        logger.info("Training on the split %s, and validating on %s.", train, val)
    else:
        names = [
            _register(register_part, path, f"{train}-{part}", held_out=held_out, split=train, **reading)
            for part, held_out in (("rest", False), ("tenth", True))
        ]
        logger.warning("%s has no validation split, so every tenth image is kept out of training.", path)
    _name_in(cfg, ["train"], names[0])
    _name_in(cfg, ["test", "evaluator", "val", "val_evaluator", "val_loss"], names[1])
    LazyConfig.apply_overrides(cfg, cfg.get("trained_overrides", ()))
    model: Any = cfg.get("model") or {}
    if "dataset_name" in model:
        model.dataset_name = names[0]
    if lazy(model).makes(Adapter) and model.get("dataset_name") and isinstance(model.get("model"), str):
        model.new_classes = model.get("new_classes", "if_unknown")


def score_on(cfg: Any, path: str, split: str | None = None, *, keep_model: bool, **reading: Any) -> None:
    """Test on `path`'s `split`: by default "val", or else "test".

    Args:
        keep_model: whether the model keeps its classes, even if its `dataset_name` refers to the test data's.
    """
    layout = find_splits(path, **reading)
    if split:
        split = choose_split(layout, split, path)
    elif split_kind(split := _find(layout.splits, path, "val", "test")) == "train":
        logger.warning(
            "%s has only the split %s. Images that a model has learned score too well.", path, split
        )
    if keep_model and (own := cfg.get("model", {}).get("dataset_name")):
        cfg.model.dataset_name = literal(own)
    # Not the name that `train_on` gives it, which the model may have for the classes of its training.
    name = _register(register_dataset, path, f"{split}-tested", split=split, **reading)
    _name_in(cfg, ["test", "evaluator"], name)


def count_in_epochs(cfg: Any, epochs: int) -> None:
    """Train for `epochs`. A config that counted iterations gets about ten validations and checkpoints."""
    train = cfg.get("train") or cfg
    if train.get("max_epochs") is None:
        period = max(epochs // _VALIDATIONS, 1)
        train.update(max_iter=None, eval_period=period, checkpointer={"period": period, "max_to_keep": 2})
    train.max_epochs = epochs


def measure_epoch(cfg: Any) -> None:
    """Give an endless training loader the `iters_per_epoch` in which it serves as many images as it has."""
    train, loader = cfg.get("train") or cfg, (cfg.get("dataloader") or {}).get("train") or {}
    is_open = not train.get("iters_per_epoch") and "total_batch_size" in loader
    if is_open and hasattr(dataset := instantiate(loader["dataset"]), "__len__"):
        train.iters_per_epoch = math.ceil(len(dataset) / loader["total_batch_size"])


def _find(splits: Sequence[str] | Mapping[str, Any], path: str, *kinds: str) -> str:
    """The only split, or the one of the first of `kinds` that there is."""
    found = next(filter(None, ([name for name in splits if split_kind(name) == k] for k in kinds)), [*splits])
    if len(found) > 1:
        raise InputError(
            f"{path} has the splits {', '.join(found)}, and any may be the one for {kinds[0]!r}. Choose with "
            "--split, or name them in the config as PATH#SPLIT."
        )
    return found[0]


def _register(register: Any, path: str, part: str, **arguments: Any) -> str:
    name = f"{storage.absolute(path)}#{part}"
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.data.pop(name, None)
    register(name, path, **arguments)
    return literal(name)


def _name_in(cfg: Any, keys: Sequence[str], name: str) -> None:
    """Put `name` wherever these parts of `dataloader` name a dataset. The first must name one."""
    section = cfg.get("dataloader") or {}
    if not [*_naming(section.get(keys[0]))]:
        raise InputError(
            f"--data replaces dataloader.{keys[0]}.dataset.names, which this config lacks. Start from one in "
            "the model zoo, or name the data in the config."
        )
    for node, key in [place for part in keys for place in _naming(section.get(part))]:
        node[key] = name


def _naming(node: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(node, Mapping):
        yield from ((node, key) for key in ("names", "dataset_name") if key in node)
        yield from _naming(node.get("dataset") or node.get("evaluators"))
    elif isinstance(node, Sequence) and not isinstance(node, str):
        for child in node:
            yield from _naming(child)
