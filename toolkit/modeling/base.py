"""The two kinds of model that loops accept: a BaseModel, and a plain module that takes a list of dicts."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from toolkit.config import MODELS
from toolkit.solver.losses import collect_losses, scalar_losses
from toolkit.utils.devices import move_to


@MODELS.register_module()
class BaseDataPreprocessor(nn.Module):
    """Moves a batch to the model's device. Subclass it to normalise, pad or augment there."""

    _anchor: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        # It follows the model through `.to(device)`, even if the model has no parameters.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def forward(self, data: Any, training: bool = False) -> Any:
        return move_to(data, self.device)


class BaseModel(nn.Module):
    """A model whose `forward` takes a batch's fields and a `mode`.

    A batch that is a dict is spread as keywords, a list or tuple as positionals. With `mode="loss"`,
    `forward` returns a dict of losses; with `mode="predict"`, one prediction for each sample.

    Args:
        data_preprocessor: a module or a `{"type": ...}` dict. It is called with the batch and `training`.
        init_cfg: kept as `init_cfg`, for a subclass's own initialisation.
    """

    def __init__(self, data_preprocessor: Any = None, init_cfg: Any = None) -> None:
        super().__init__()
        self.init_cfg = init_cfg
        self.data_preprocessor = build_data_preprocessor(data_preprocessor)

    def loss_step(self, data: Any) -> dict[str, torch.Tensor]:
        """The losses for a training batch."""
        return compute_losses(self, data)

    def test_step(self, data: Any) -> Any:
        """The predictions for a batch. Eval mode and `no_grad` are the loop's job."""
        return _spread(self, self.data_preprocessor(data, False), "predict")

    def val_step(self, data: Any) -> Any:
        """Like `test_step`, during validation."""
        return self.test_step(data)


def build_data_preprocessor(spec: Any) -> nn.Module:
    if spec is None:
        return BaseDataPreprocessor()
    if isinstance(spec, Mapping):
        return MODELS.build(spec)
    if not isinstance(spec, nn.Module):
        raise TypeError(f'data_preprocessor must be a module or a dict with a "type", not {spec!r}.')
    return spec


def _spread(model: Callable[..., Any], data: Any, mode: str) -> Any:
    if isinstance(data, Mapping):
        return model(**data, mode=mode)
    if isinstance(data, (list, tuple)):
        return model(*data, mode=mode)
    raise TypeError(f"A BaseModel's batch is a dict, a list or a tuple, not a {type(data).__name__}.")


def unwrap_model(model: nn.Module) -> nn.Module:
    """The model inside a distributed wrapper, or `model` itself."""
    return model.module if isinstance(model, (DistributedDataParallel, nn.DataParallel)) else model


def predict(model: Any, batch: Any) -> Any:
    """The predictions of either kind of model for a batch."""
    return getattr(model, "test_step", model)(batch)


def compute_losses(model: nn.Module, batch: Any, training: bool = True) -> dict[str, torch.Tensor]:
    """The scalar losses of either kind of model, which may be wrapped, for a batch."""
    inner = unwrap_model(model)
    with collect_losses() as auxiliary:
        if isinstance(inner, BaseModel):
            losses = _spread(model, inner.data_preprocessor(batch, training), "loss")
        else:
            losses = model(batch)
    return scalar_losses(losses, auxiliary)
