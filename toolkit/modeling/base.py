"""The two kinds of model that loops accept: a BaseModel, and a plain module that takes a list of dicts."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from toolkit.config import MODELS


def move_to(data: Any, device: torch.device) -> Any:
    """`data` in the same structure, with tensors and everything else that has `.to` on `device`."""
    if isinstance(data, torch.Tensor):
        return data.to(device, non_blocking=device.type == "cuda")
    if isinstance(data, MutableMapping):
        moved = copy.copy(data)
        moved.update({key: move_to(value, device) for key, value in data.items()})
        return moved
    if isinstance(data, (list, tuple)):
        items = [move_to(item, device) for item in data]
        return data._make(items) if hasattr(data, "_make") else type(data)(items)
    return data.to(device) if hasattr(data, "to") else data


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
    """The scalar losses of either kind of model, which may be wrapped, for a batch.

    The model returns a tensor, or a dict of tensors or lists of them. Each tensor counts with its mean.
    """
    inner = unwrap_model(model)
    if isinstance(inner, BaseModel):
        losses = _spread(model, inner.data_preprocessor(batch, training), "loss")
    else:
        losses = model(batch)
    if isinstance(losses, torch.Tensor):
        losses = {"loss": losses}
    if not isinstance(losses, Mapping) or not losses:
        raise TypeError(f"In training, a model returns a loss or a dict of losses, not {losses!r:.80}.")
    return {name: _scalar(loss) for name, loss in losses.items()}


def _scalar(loss: Any) -> torch.Tensor:
    if isinstance(loss, torch.Tensor):
        return loss.mean() if loss.ndim else loss
    if isinstance(loss, (list, tuple)):
        return sum(map(_scalar, loss), torch.zeros(()))
    return torch.tensor(float(loss))
