"""Choose the predictions that a loss is computed on."""

import torch
from torch import Tensor


def subsample_labels(
    labels: Tensor, num_samples: int, positive_fraction: float, bg_label: int
) -> tuple[Tensor, Tensor]:
    """Draw up to `num_samples` of `labels` (N,), where -1 is ignored and all but `bg_label` are positive.

    Returns:
        The indices of the positives, at most `positive_fraction` of `num_samples`, and of the negatives
        that fill the rest.
    """
    is_negative = labels == bg_label
    positives = _draw(~is_negative & (labels != -1), int(num_samples * positive_fraction))
    return positives, _draw(is_negative, num_samples - len(positives))


def _draw(eligible: Tensor, most: int) -> Tensor:
    indices = eligible.nonzero()[:, 0]
    return indices[torch.randperm(len(indices), device=indices.device)[:most]]
