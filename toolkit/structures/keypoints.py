"""Keypoints, and their conversion to and from heatmaps."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from toolkit.structures._rows import as_float32, select_rows
from toolkit.utils.errors import InputError


class Keypoints:
    """K keypoints of each of N objects, held in `tensor` as float32 (N, K, 3): x, y, visibility.

    Visibility is 0 for a point that is not labelled, 1 for a hidden one and 2 for a visible one.
    """

    def __init__(self, keypoints: Any) -> None:
        tensor = as_float32(keypoints)
        if tensor.ndim != 3 or tensor.shape[2] != 3:
            raise InputError(f"Keypoints takes a shape of (N, K, 3), not {tuple(tensor.shape)}.")
        self.tensor = tensor

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def to(self, *args: Any, **kwargs: Any) -> "Keypoints":
        return type(self)(self.tensor.to(*args, **kwargs))

    def to_heatmap(self, boxes: Tensor, heatmap_size: int) -> tuple[Tensor, Tensor]:
        """Find each keypoint's cell in a square grid laid over its object's box (N, 4).

        Returns:
            The int64 (N, K) cells as `row * heatmap_size + column`, and int64 (N, K) flags that are 1
            where the point is labelled and inside the box. Other points get cell 0.
        """
        if boxes.numel() == 0:
            nothing = boxes.new_zeros(0, dtype=torch.int64)
            return nothing, nothing.clone()
        x, y, visibility = self.tensor.unbind(2)
        x1, y1, x2, y2 = boxes[:, :4, None].unbind(1)
        column, row = (
            ((along - start) * (heatmap_size / (end - start)))
            .floor_()
            .masked_fill_(along == end, heatmap_size - 1)
            for along, start, end in ((x, x1, x2), (y, y1, y2))
        )
        valid = (torch.minimum(column, row) >= 0) & (torch.maximum(column, row) < heatmap_size)
        valid &= visibility > 0
        return torch.where(valid, row * heatmap_size + column, 0).long(), valid.long()

    @staticmethod
    def cat(keypoints_list: Sequence["Keypoints"]) -> "Keypoints":
        if len(keypoints_list) == 0:
            raise InputError("Keypoints.cat needs at least one Keypoints, to know how many points there are.")
        return type(keypoints_list[0])(torch.cat([each.tensor for each in keypoints_list]))

    def __getitem__(self, item: Any) -> "Keypoints":
        """Select objects by an integer (which gives one object), a slice, indices or a mask."""
        return Keypoints(select_rows(self.tensor, item))

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_instances={len(self)})"


@torch.no_grad()
def heatmaps_to_keypoints(maps: Tensor, rois: Tensor) -> Tensor:
    """Find the peak of each heatmap after enlarging it bicubically to its box's size in pixels.

    Args:
        maps: (N, K, H, W) logits.
        rois: (N, 4) boxes as x1, y1, x2, y2.

    Returns:
        (N, K, 4): x and y in the image, the peak's logit, and its softmax score among the H x W cells.
    """
    count, points = maps.shape[:2]
    if maps.numel() == 0:
        return maps.new_zeros(count, points, 4)
    sides = (rois[:, 2:] - rois[:, :2]).clamp(min=1)
    pixels = sides.ceil()
    peaks = [_peaks(heatmaps, h, w) for heatmaps, (w, h) in zip(maps, pixels.long().tolist(), strict=True)]
    logits, places = (torch.stack(each) for each in zip(*peaks, strict=True))
    widths = pixels[:, :1].long()
    cells = torch.stack((places % widths, places // widths), 2)
    positions = (cells + 0.5) * (sides / pixels)[:, None] + rois[:, None, :2]
    # A few objects at a time, so that no second copy of the maps is held.
    parts = zip(maps.flatten(2).split(32), logits[..., None].split(32), strict=True)
    scores = torch.cat([(cells - peak).exp_().sum(2) for cells, peak in parts]).reciprocal_()
    return torch.cat((positions.to(maps.dtype), logits[..., None], scores[..., None]), 2)


def _peaks(heatmaps: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The (K,) greatest values of (K, H, W) maps after a bicubic resize, and their flat indices."""
    if not heatmaps.is_cpu or heatmaps.element_size() < 4:
        return F.interpolate(heatmaps[None], (height, width), mode="bicubic")[0].flatten(1).max(1)
    # On a CPU, two matrix products and NumPy's search are several times as fast.
    down, across = (
        _bicubic_weights(old, new).to(heatmaps.dtype)
        for old, new in zip(heatmaps.shape[1:], (height, width), strict=True)
    )
    with torch.autocast("cpu", enabled=False):
        resized = (down @ (heatmaps @ across.T)).flatten(1)
    places = torch.from_numpy(resized.numpy().argmax(1))
    return resized.gather(1, places[:, None])[:, 0], places


@lru_cache(256)
def _bicubic_weights(old: int, new: int) -> Tensor:
    """(new, old): the share of each old position in each new one."""
    return F.interpolate(
        torch.eye(old, dtype=torch.float32, device="cpu")[None, None], (new, old), mode="bicubic"
    )[0, 0]
