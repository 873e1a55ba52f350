"""An existing Detectron2 model, so that a project keeps its network and takes our loader and evaluators."""

import importlib
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import nn

from toolkit import data, structures
from toolkit.modeling.adapters.base import require_only_resized, require_unscaled
from toolkit.utils.errors import MissingExtraError

_TENSOR_STRUCTURES = ("RotatedBoxes", "Boxes", "BitMasks", "ROIMasks", "Keypoints")


def _detectron2(module: str) -> Any:
    try:
        return importlib.import_module(f"detectron2.{module}")
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs the package "{error.name}". Install Detectron2, as with: '
            "conda install -c conda-forge detectron2"
        ) from error


class Detectron2Model(nn.Module):
    """Runs a Detectron2 model, which insists on its own structure types, converting on the way in and out.

    No tensor is copied.

    Args:
        model: a built model, or the yacs config to build it from. The two libraries' catalogs are shared
            first, since some models read metadata as they are built.
        weights: a checkpoint of the model itself, in any form that Detectron2 loads.

    Attributes:
        storage: the Detectron2 `EventStorage` that the model writes its training statistics to.
    """

    def __init__(self, model: Any, weights: str | None = None) -> None:
        super().__init__()
        share_catalogs()
        self.network = model if isinstance(model, nn.Module) else _detectron2("modeling").build_model(model)
        if weights:
            _detectron2("checkpoint").DetectionCheckpointer(self.network).load(weights)
        self.storage = _detectron2("utils.events").EventStorage()
        self._subtracts_mean = bool(torch.as_tensor(getattr(self.network, "pixel_mean", 0)).any())
        self.train()

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> Any:
        for sample in batch:
            if self._subtracts_mean:
                require_unscaled(sample)
            if not self.training:
                require_only_resized(sample)
        theirs = _detectron2("structures")
        with self.storage:
            outputs = self.network(_convert(batch, structures, theirs))
        if self.training:
            self.storage.step()
            self.storage.clear_images()
        return _convert(outputs, theirs, structures)


def _convert(value: Any, source: ModuleType, target: ModuleType) -> Any:
    """`value` with each of `source`'s structures replaced by `target`'s, on the same tensors."""
    if isinstance(value, source.Instances):
        return target.Instances(value.image_size, **_convert(value.get_fields(), source, target))
    if isinstance(value, source.PolygonMasks):
        return target.PolygonMasks([list(parts) for parts in value.polygons])
    for name in _TENSOR_STRUCTURES:
        if isinstance(value, getattr(source, name)):
            return getattr(target, name)(value.tensor)
    if isinstance(value, dict):
        return {key: _convert(item, source, target) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_convert(item, source, target) for item in value])
    return value


def share_catalogs() -> None:
    """Make each dataset that only one of the two libraries knows available in the other, with its metadata.

    Nothing is loaded. A name that both know, as they do the built-in ones, stays as it is in each. Call this
    again after registering more datasets.
    """
    theirs = _detectron2("data")
    only_ours = set(data.DatasetCatalog) - set(theirs.DatasetCatalog)
    only_theirs = set(theirs.DatasetCatalog) - set(data.DatasetCatalog)
    for source, target, names in ((data, theirs, only_ours), (theirs, data, only_theirs)):
        for name in names:
            target.DatasetCatalog.register(name, partial(_load, name, source is data))
            _copy_metadata(name, source, target)


def _load(name: str, from_ours: bool) -> Any:
    theirs = _detectron2("data")
    source, target = (data, theirs) if from_ours else (theirs, data)
    records = source.DatasetCatalog.get(name)
    _copy_metadata(name, source, target)  # loading adds what the annotation file says
    return records


def _copy_metadata(name: str, source: Any, target: Any) -> None:
    present = target.MetadataCatalog.get(name)
    known = present.as_dict()
    present.set(**{k: v for k, v in source.MetadataCatalog.get(name).as_dict().items() if k not in known})
