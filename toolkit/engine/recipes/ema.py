"""An exponential moving average of a model's weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.utils.errors import InputError


class ModelEMA:
    """Follows the trainable parameters and the floating-point buffers of `model`.

    Args:
        warmup: update n uses `decay * (1 - exp(-n / warmup))`, so that the initial weights fade quickly.
            0 uses `decay` from the start.
    """

    def __init__(self, model: nn.Module, decay: float = 0.9999, warmup: float = 2000) -> None:
        if not 0 < decay < 1 or warmup < 0:
            raise InputError(
                f"ema needs a decay between 0 and 1 and a warmup from 0, not {decay} and {warmup}."
            )
        self.decay, self.warmup, self.updates = decay, warmup, 0
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # Modules may replace a buffer rather than write into it, so buffers are looked up each time.
        stored = model.state_dict().keys()
        places = (
            path.rpartition(".")
            for path, buffer in model.named_buffers()
            if buffer.is_floating_point() and path in stored
        )
        self._buffers = [(model.get_submodule(owner), name) for owner, _, name in places]
        self._average = [
            live.detach().to(torch.promote_types(live.dtype, torch.float32), copy=True)
            for live in self._live()
        ]

    def _live(self) -> list[Tensor]:
        return [*self._parameters, *(getattr(module, name) for module, name in self._buffers)]

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        decay = self.decay * (-math.expm1(-self.updates / self.warmup) if self.warmup else 1)
        live = [tensor.to(mean.dtype) for tensor, mean in zip(self._live(), self._average, strict=True)]
        torch._foreach_lerp_(self._average, live, 1 - decay)

    def restart(self) -> None:
        """Take the model's present weights as the average."""
        self._assign(self._average, self._live())

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights for the length of the block."""
        trained = [tensor.detach().clone() for tensor in self._live()]
        self._assign(self._live(), self._average)
        try:
            yield
        finally:
            self._assign(self._live(), trained)

    @staticmethod
    @torch.no_grad()
    def _assign(targets: list[Tensor], values: list[Tensor]) -> None:
        for target, value in zip(targets, values, strict=True):
            target.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        """With the trained weights, since a checkpoint's "model" holds the average. The average is repeated
        only where the model's type would round it."""
        live = self._live()
        return {
            "updates": self.updates,
            "trained": [tensor.detach().clone() for tensor in live],
            "average": [None if a.dtype is t.dtype else a for a, t in zip(self._average, live, strict=True)],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call it once the model holds the checkpoint's "model"."""
        self.updates, live = state["updates"], self._live()
        self._assign(
            self._average, [t if a is None else a for a, t in zip(state["average"], live, strict=True)]
        )
        self._assign(live, state["trained"])
