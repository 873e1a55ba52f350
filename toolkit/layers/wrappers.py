"""Small conveniences over torch, under Detectron2's names."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BatchNorm2d = nn.BatchNorm2d
ConvTranspose2d = nn.ConvTranspose2d
Linear = nn.Linear
interpolate = F.interpolate


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, except that a single tensor is returned as it is, without a copy."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"`tensors` must be a list or tuple of tensors, not {type(tensors).__name__}.")
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


def nonzero_tuple(x: Tensor) -> tuple[Tensor, ...]:
    """The indices of the non-zero elements, as one int64 tensor per axis."""
    return x.nonzero(as_tuple=True)


def move_device_like(src: Tensor, dst: Tensor) -> Tensor:
    """`src` on the device of `dst`."""
    return src.to(dst.device)


def shapes_to_tensor(x: Sequence[int | Tensor], device: torch.device | None = None) -> Tensor:
    """Sizes, given as integers or scalar tensors, as one vector."""
    if x and all(isinstance(size, Tensor) for size in x):
        return torch.stack([torch.as_tensor(size, device=device) for size in x])
    return torch.as_tensor(x, device=device)


def empty_input_loss_func_wrapper(loss_func: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`loss_func`, except that its mean over no targets is 0 (with a gradient) instead of NaN."""

    def loss(input: Tensor, target: Tensor, *, reduction: str = "mean", **kwargs: Any) -> Tensor:
        if reduction == "mean" and target.numel() == 0:
            return input.sum() * 0
        return loss_func(input, target, reduction=reduction, **kwargs)

    return loss


cross_entropy = empty_input_loss_func_wrapper(F.cross_entropy)


def norm_then_activate(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply `layer.norm` and then `layer.activation`, each if it is not None."""
    steps: tuple[Any, Any] = (layer.norm, layer.activation)
    for step in steps:
        if step is not None:
            x = step(x)
    return x


class Conv2d(nn.Conv2d):
    """`torch.nn.Conv2d` followed by an optional `norm` module and an optional `activation`."""

    def __init__(
        self,
        *args: Any,
        norm: nn.Module | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.norm = norm
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return norm_then_activate(self, super().forward(x))
