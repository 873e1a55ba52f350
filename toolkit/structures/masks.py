"""Object masks as pixels: over the whole image, or within each object's box."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from toolkit.layers import ROIAlign, paste_masks_in_image
from toolkit.structures._rows import from_array, select_rows
from toolkit.structures.boxes import Boxes
from toolkit.structures.polygons import (
    PolygonMasks,
    polygon_area,
    polygons_to_bitmask,
    rasterize_polygons_within_box,
)
from toolkit.utils.errors import InputError

__all__ = [
    "BitMasks",
    "PolygonMasks",
    "ROIMasks",
    "polygon_area",
    "polygons_to_bitmask",
    "rasterize_polygons_within_box",
]


class BitMasks:
    """The masks of N objects over one image, held in `tensor` as bool (N, H, W)."""

    def __init__(self, tensor: Tensor | np.ndarray) -> None:
        if not isinstance(tensor, Tensor):
            tensor = from_array(np.asarray(tensor, bool))
        if tensor.ndim != 3:
            raise InputError(f"BitMasks takes a shape of (N, H, W), not {tuple(tensor.shape)}.")
        self.tensor: Tensor = tensor.bool()

    @property
    def image_size(self) -> torch.Size:
        """Height and width."""
        return self.tensor.shape[1:]

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def to(self, *args: Any, **kwargs: Any) -> "BitMasks":
        return BitMasks(self.tensor.to(*args, **kwargs))

    @staticmethod
    def from_polygon_masks(
        polygon_masks: PolygonMasks | Sequence[Sequence[Any]], height: int, width: int
    ) -> "BitMasks":
        """Rasterise each object's polygons, with the pixels that COCO's rules give."""
        if not isinstance(polygon_masks, PolygonMasks):
            polygon_masks = PolygonMasks(polygon_masks)
        return BitMasks(polygon_masks.packed().rasterize(height, width))

    @staticmethod
    def from_roi_masks(roi_masks: "ROIMasks", height: int, width: int, boxes: Boxes | Tensor) -> "BitMasks":
        """Paste masks into their `boxes` in an image of this size."""
        return roi_masks.to_bitmasks(boxes, height, width)

    def nonempty(self) -> Tensor:
        """bool (N,): whether a mask has any pixel."""
        if self.tensor.is_cpu:
            # NumPy stops at the first pixel that is set.
            return torch.from_numpy(self.tensor.numpy().any((1, 2)))
        return self.tensor.flatten(1).any(1)

    def get_bounding_boxes(self) -> Boxes:
        """The tight box around each mask, or zeros for an empty one, on the masks' device."""
        if self.tensor.numel() == 0:
            return Boxes(self.tensor.new_zeros((len(self), 4)))
        pixels = self.tensor.view(torch.uint8)
        columns, rows = pixels.amax(1), pixels.amax(2)
        starts = [line.argmax(1) for line in (columns, rows)]
        ends = [line.shape[1] - line.flip(1).argmax(1) for line in (columns, rows)]
        return Boxes(torch.stack(starts + ends, 1) * rows.amax(1, keepdim=True))

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """Resample each mask within its box (N, 4) by ROIAlign, as bool (N, mask_size, mask_size)."""
        if len(boxes) != len(self):
            raise InputError(
                f"crop_and_resize needs one box for each of {len(self)} masks, not {len(boxes)}."
            )
        owners = torch.arange(len(self), dtype=torch.float32, device=self.device)
        rois = torch.cat((owners[:, None], boxes.to(owners)), 1)
        align = ROIAlign((mask_size, mask_size), spatial_scale=1.0, sampling_ratio=0, aligned=True)
        return align(self.tensor[:, None], rois)[:, 0] >= 0.5

    @staticmethod
    def cat(bitmasks_list: Sequence["BitMasks"]) -> "BitMasks":
        if len(bitmasks_list) == 0:
            raise InputError("BitMasks.cat needs at least one BitMasks, to know the image size.")
        return type(bitmasks_list[0])(torch.cat([masks.tensor for masks in bitmasks_list]))

    def __getitem__(self, item: Any) -> "BitMasks":
        """Select by an integer (which gives one mask), a slice, indices or a mask."""
        return BitMasks(select_rows(self.tensor, item))

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.tensor)

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_instances={len(self)})"


class ROIMasks:
    """The masks of N objects, each over its own box, held in `tensor` as (N, M, M) probabilities."""

    def __init__(self, tensor: Tensor) -> None:
        if tensor.ndim != 3:
            raise InputError(f"ROIMasks takes a shape of (N, M, M), not {tuple(tensor.shape)}.")
        self.tensor = tensor

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def to(self, *args: Any, **kwargs: Any) -> "ROIMasks":
        return ROIMasks(self.tensor.to(*args, **kwargs))

    def to_bitmasks(self, boxes: Boxes | Tensor, height: int, width: int, threshold: float = 0.5) -> BitMasks:
        """Paste each mask into its box in an image of this size, keeping pixels from `threshold` up."""
        corners = boxes.tensor if isinstance(boxes, Boxes) else boxes
        return BitMasks(paste_masks_in_image(self.tensor, corners, (height, width), threshold=threshold))

    @staticmethod
    def cat(masks_list: Sequence["ROIMasks"]) -> "ROIMasks":
        return ROIMasks(torch.cat([masks.tensor for masks in masks_list]))

    def __getitem__(self, item: Any) -> "ROIMasks":
        """Select by an integer (which gives one mask), a slice, indices or a mask."""
        return ROIMasks(select_rows(self.tensor, item))

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_instances={len(self)})"
