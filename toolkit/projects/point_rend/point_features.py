"""Read maps at points, and choose the points where a prediction is least certain.

Points are (x, y) in the unit square, which covers a map from edge to edge.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from toolkit.utils.errors import InputError


def point_sample(input: Tensor, point_coords: Tensor, **kwargs: Any) -> Tensor:
    """Interpolate maps (N, C, H, W) at points (N, P, 2) or (N, Hp, Wp, 2), to (N, C, P) or (N, C, Hp, Wp).

    `kwargs` go to `grid_sample`.
    """
    if point_coords.ndim == 3:
        return point_sample(input, point_coords[:, :, None], **kwargs)[..., 0]
    return F.grid_sample(input, point_coords * 2 - 1, **kwargs)


def get_uncertain_point_coords_with_randomness(
    coarse_logits: Tensor,
    uncertainty_func: Callable[[Tensor], Tensor],
    num_points: int,
    oversample_ratio: float,
    importance_sample_ratio: float,
) -> Tensor:
    """Points (N, num_points, 2) to train on: the least certain of many random ones, then uniform ones.

    Args:
        coarse_logits: (N, C, H, W).
        uncertainty_func: from the logits at points (N, C, P) to their uncertainty (N, 1, P).
        oversample_ratio: how many candidates there are for each of `num_points`.
        importance_sample_ratio: the share of the points that is chosen by uncertainty.
    """
    if oversample_ratio < 1 or not 0 <= importance_sample_ratio <= 1:
        raise InputError(
            "oversample_ratio is at least 1 and importance_sample_ratio from 0 to 1, "
            f"not {oversample_ratio} and {importance_sample_ratio}."
        )

    def uniform(count: int) -> Tensor:
        return torch.rand(len(coarse_logits), count, 2, device=coarse_logits.device)

    candidates, chosen = (
        uniform(int(num_points * oversample_ratio)),
        int(num_points * importance_sample_ratio),
    )
    uncertainty = uncertainty_func(point_sample(coarse_logits, candidates, align_corners=False))
    least_certain = uncertainty[:, 0].topk(chosen).indices
    return torch.cat(
        (candidates.take_along_dim(least_certain[..., None], 1), uniform(num_points - chosen)), 1
    )


def get_uncertain_point_coords_on_grid(uncertainty_map: Tensor, num_points: int) -> tuple[Tensor, Tensor]:
    """The least certain pixels of maps (N, 1, H, W), as flat indices (N, P) and as centres (N, P, 2)."""
    height, width = uncertainty_map.shape[2:]
    indices = uncertainty_map.flatten(1).topk(min(num_points, height * width)).indices
    return indices, torch.stack(((indices % width + 0.5) / width, (indices // width + 0.5) / height), -1)
