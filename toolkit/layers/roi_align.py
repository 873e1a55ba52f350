"""ROIAlign: a fixed grid of bilinear averages from each box of a feature map."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .ops.checks import IntOrPair, check_tensor
from .ops.native import widened
from .ops.roi_sampling import sample_rois


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: IntOrPair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """`ROIAlign` as a function, with torchvision's defaults. `boxes` may be one (K, 4) tensor per image."""
    if isinstance(boxes, (list, tuple)):
        for own in boxes:
            check_tensor("boxes", own, ("K", 4), input)
        rows = [F.pad(widened(own), (1, 0), value=index) for index, own in enumerate(boxes)]
        boxes = torch.cat(rows) if rows else input.new_empty(0, 5)
    return sample_rois(input, boxes, 5, output_size, spatial_scale, sampling_ratio, aligned)  # type: ignore[arg-type]


class ROIAlign(nn.Module):
    """Cuts each box into bins, and averages bilinear samples of the feature map in each.

    Args:
        output_size: the number of bins, as one number or (height, width).
        spatial_scale: takes box coordinates to the map's.
        sampling_ratio: samples along each side of a bin. 0 takes about one per pixel.
        aligned: pixel i has its centre at i + 0.5. False puts it at i, and widens boxes to one pixel.
    """

    def __init__(
        self, output_size: IntOrPair, spatial_scale: float, sampling_ratio: int, aligned: bool = True
    ):
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool `input` (N, C, H, W) in `rois` (K, 5), as image index, x1, y1, x2, y2.

        Returns:
            (K, C, *output_size) in the type of `input`, or float32 if that is bool. A box that is not
            finite gives zeros. An image index outside the batch is an error on the CPU, and NaN on a GPU.
        """
        return sample_rois(
            input, rois, 5, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned
        )

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio", "aligned")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
