"""Stop a run that has diverged, before it overwrites anything."""

import math

from torch import nn

from toolkit.engine.validation import mean_losses
from toolkit.utils import comm
from toolkit.utils.errors import ToolkitError

_REMEDY = "Lower the learning rate, warm up for longer, or look for broken annotations with `toolkit check`."


class NonFiniteLossError(ToolkitError, FloatingPointError):
    """A loss, or a weight through its gradient, became infinite or NaN."""


def checked_means(losses: dict[str, float], iteration: int) -> dict[str, float]:
    """The losses averaged over ranks, and their "total_loss". If one is not finite, all ranks stop."""
    means = mean_losses(ranks := comm.all_gather(losses), len(ranks))
    if not math.isfinite(means["total_loss"]):
        *parts, total = (f"{name} is {value}" for name, value in means.items() if not math.isfinite(value))
        raise NonFiniteLossError(f"At iteration {iteration}, {' and '.join(parts) or total}. {_REMEDY}")
    return means


def check_weights(model: nn.Module, iteration: int) -> None:
    """A finite loss can have a gradient that is not, which only the next loss would show."""
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and not parameter.isfinite().all():
            raise NonFiniteLossError(
                f"At iteration {iteration}, the gradient left {name} infinite or NaN, so no checkpoint is "
                f"written. {_REMEDY}"
            )
