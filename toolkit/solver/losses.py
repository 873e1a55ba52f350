"""The losses that a model returns, and those that its layers report on the way."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from toolkit.utils.errors import InputError

_collectors: list[list[Tensor]] = []


def add_loss(loss: Tensor) -> None:
    """Report an auxiliary loss from the `forward` of any module, however deep.

    The Runner or Task that called the model adds it to the step's loss. Outside those, nothing is kept.
    """
    if _collectors:
        _collectors[-1].append(loss)


@contextmanager
def collect_losses() -> Iterator[list[Tensor]]:
    """Gives the list of all that `add_loss` reports within the block."""
    collected: list[Tensor] = []
    _collectors.append(collected)
    try:
        yield collected
    finally:
        _collectors.pop()


def scalar_losses(returned: Any, auxiliary: Sequence[Tensor] = ()) -> dict[str, Tensor]:
    """Named scalars from a loss or a dict of losses."""
    if isinstance(returned, Tensor):
        returned = {"loss": returned}
    if not isinstance(returned, Mapping) or not returned:
        raise TypeError(f"In training, a model returns a loss or a dict of losses, not {returned!r:.80}.")
    losses = {name: as_scalar(loss) for name, loss in returned.items()}
    if "total_loss" in losses and len(losses) > 1:
        raise InputError('The losses that a model returns are added up, so leave out its "total_loss".')
    if auxiliary:
        losses["auxiliary_loss"] = as_scalar([*auxiliary, losses.get("auxiliary_loss", 0)])
    return losses


def as_scalar(loss: Any) -> Tensor:
    """A tensor's mean, or a list's sum."""
    if isinstance(loss, Tensor):
        return loss.mean() if loss.ndim else loss
    if isinstance(loss, (list, tuple)):
        return sum(map(as_scalar, loss), torch.zeros(()))
    return torch.tensor(float(loss))
