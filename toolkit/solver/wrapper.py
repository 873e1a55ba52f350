"""An optimiser together with gradient accumulation, clipping and loss scaling."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from toolkit.utils import comm
from toolkit.utils.errors import InputError, unknown_name


class OptimWrapper:
    """Turns one loss per iteration into optimiser steps.

    Args:
        accumulative_counts: step on the mean gradient of this many iterations.
        clip_grad: the largest norm of all gradients together, or the keywords of `clip_grad_norm_`.
        average_gradients: average over ranks before each step, for a model that is not wrapped in
            DistributedDataParallel.

    Attributes:
        scaler: a GradScaler for float16 training, or None.
        iteration: how many losses it has been given.
        max_iter: the total, if known. A short last window then still steps, on its own mean.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        accumulative_counts: int = 1,
        clip_grad: float | Mapping[str, Any] | None = None,
        average_gradients: bool = False,
    ) -> None:
        self.optimizer = optimizer
        self.configure(accumulative_counts, clip_grad)
        self.average_gradients = average_gradients
        self.scaler: torch.amp.GradScaler | None = None
        self._scaled = False
        self.iteration = 0
        self.max_iter: int | None = None

    def configure(self, accumulative_counts: int, clip_grad: float | Mapping[str, Any] | None) -> None:
        if not isinstance(accumulative_counts, int) or accumulative_counts < 1:
            raise InputError(
                f"accumulative_counts must be a whole number from 1, not {accumulative_counts!r}."
            )
        if clip_grad is not None:
            clip_grad = dict(clip_grad) if isinstance(clip_grad, Mapping) else {"max_norm": clip_grad}
            known = {"max_norm", "norm_type", "error_if_nonfinite", "foreach"}
            for key in clip_grad.keys() - known:
                raise unknown_name("keyword of clip_grad", key, known)
            if not clip_grad.get("max_norm", 0) > 0:
                raise InputError(f"clip_grad needs a max_norm above 0, not {clip_grad}. None turns it off.")
        self.accumulative_counts, self.clip_grad = accumulative_counts, clip_grad

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups

    @property
    def steps_next(self) -> bool:
        """Whether the next loss completes a window."""
        return (self.iteration + 1) % self.accumulative_counts == 0 or self.iteration + 1 == self.max_iter

    @property
    def accumulating(self) -> bool:
        """Whether there are gradients that wait for the rest of their window."""
        return self.iteration % self.accumulative_counts != 0 and self.iteration != self.max_iter

    def update_params(self, loss: Tensor) -> None:
        """Add the gradients of a scalar `loss`, and step if that completes a window."""
        self.backward(loss)
        self.step_if_due()

    def backward(self, loss: Tensor) -> None:
        if (window := self.accumulative_counts) > 1:
            if self.max_iter is not None and self.iteration < self.max_iter:
                window = min(window, self.max_iter - self.iteration // window * window)
            loss = loss / window
        # Autocast is for the forward pass only, but a task's whole step runs inside it.
        with torch.autocast(loss.device.type, enabled=False):
            (self.scaler.scale(loss) if self.scaler else loss).backward()
        self._scaled = self.scaler is not None
        self.iteration += 1

    def step_if_due(self) -> None:
        if not self.accumulating:
            self.step()
            self.zero_grad()

    def step(self) -> None:
        """Average, unscale and clip the gradients, as far as that is asked for, and apply them.

        Gradients from a loss's own `backward()` were never scaled, and are taken as they are.
        """
        scaler, self._scaled = self.scaler if self._scaled else None, False
        if self.average_gradients and comm.get_world_size() > 1:
            _average_over_ranks(self._parameters())
        if self.clip_grad:
            if scaler:
                scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters(), **self.clip_grad)
        if scaler:
            scaler.step(self.optimizer)
            scaler.update()
        else:
            self.optimizer.step()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _layout(self) -> str:
        sizes = [len(group["params"]) for group in self.param_groups]
        return f"{type(self.optimizer).__name__} with groups of {sizes} parameters"

    def state_dict(self) -> dict[str, Any]:
        return {
            "layout": self._layout(),
            "optimizer": self.optimizer.state_dict(),
            "iteration": self.iteration,
            "scaler": self.scaler.state_dict() if self.scaler else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["layout"] != self._layout():
            raise InputError(
                f"The saved state is of another optimiser: {state['layout']}, and not {self._layout()}. "
                "Restore that, or start anew from the saved weights with init_checkpoint."
            )
        self.optimizer.load_state_dict(state["optimizer"])
        self.iteration = state["iteration"]
        if self.scaler and state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _average_over_ranks(parameters: Sequence[Tensor]) -> None:
    """A parameter that no rank has used keeps no gradient, so that decay and momentum leave it alone."""
    users = torch.tensor([p.grad is not None for p in parameters], dtype=torch.int32).to(parameters[0].device)
    dist.all_reduce(users)
    gradients = []
    for parameter, count in zip(parameters, users.tolist(), strict=True):
        if count:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
    if not gradients:
        return
    flat = torch.cat([gradient.flatten() for gradient in gradients]).div_(comm.get_world_size())
    dist.all_reduce(flat)
    for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(mean.view(gradient.shape))
