"""Which keypoint becomes which in a mirror."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from toolkit.annotations.keypoints import is_flip_order
from toolkit.utils.errors import InputError

FlipIndices: TypeAlias = Sequence[int] | Mapping[int, Sequence[int]] | None
"""One order for all objects, or one for each "category_id"."""


def checked_flip_indices(indices: FlipIndices) -> list[int] | dict[int, list[int]] | None:
    """A plain copy of `indices`, which must only exchange pairs."""
    if isinstance(indices, Mapping):
        return {int(category): _checked(order) for category, order in indices.items()}
    return None if indices is None else _checked(indices)


def keypoint_count(indices: FlipIndices) -> int:
    """The most keypoints that `indices` know of."""
    orders = indices.values() if isinstance(indices, Mapping) else [() if indices is None else indices]
    return max(map(len, orders), default=0)


def flip_order(indices: FlipIndices, count: int, category: Any = None) -> Sequence[int]:
    """The order for an object with `count` keypoints. Those beyond its class's own are filling, and stay."""
    order = indices
    if isinstance(indices, Mapping):
        if category not in indices:
            raise InputError(
                f"keypoint_hflip_indices are for the classes {[*indices]}, but an object with keypoints is "
                f"of class {category}. Give its pairs too, or do not flip."
            )
        order = [*indices[category], *range(len(indices[category]), count)]
    if order is None or len(order) != count:
        raise InputError(
            f"Mirroring {count} keypoints takes as many keypoint_hflip_indices, not "
            f"{'none' if order is None else len(order)}. "
            "Get them from create_keypoint_hflip_indices(dataset_name), or do not flip."
        )
    return [*order]


def mirror_keypoints(points: np.ndarray, indices: FlipIndices, category: Any) -> np.ndarray:
    """One object's (K, 3) keypoints, with left and right exchanged."""
    if len(points) == 0 or (isinstance(indices, Mapping) and not points.any()):
        return points
    return points.take(flip_order(indices, len(points), category), 0)


def _checked(indices: Sequence[int]) -> list[int]:
    order = [int(index) for index in indices]
    if not is_flip_order(order):
        raise InputError(f"keypoint_hflip_indices exchange pairs, as [0, 2, 1] does, but {order} does not.")
    return order
