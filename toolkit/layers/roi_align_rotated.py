"""ROIAlign for rotated boxes."""

from torch import Tensor, nn

from .ops.checks import IntOrPair
from .ops.roi_sampling import sample_rois


def roi_align_rotated(
    input: Tensor, rois: Tensor, output_size: IntOrPair, spatial_scale: float, sampling_ratio: int
) -> Tensor:
    """`ROIAlignRotated` as a function."""
    return sample_rois(input, rois, 6, output_size, spatial_scale, sampling_ratio, aligned=True)


class ROIAlignRotated(nn.Module):
    """`ROIAlign`, always aligned, with bins that turn with their box."""

    def __init__(self, output_size: IntOrPair, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        """Pool `input` (N, C, H, W) in `rois` (K, 6).

        A row is the image index, centre x, centre y, width, height, and degrees counter-clockwise.

        Returns:
            (K, C, *output_size) in the type of `input`. A box that is not finite gives zeros.
        """
        return sample_rois(input, rois, 6, self.output_size, self.spatial_scale, self.sampling_ratio, True)

    def extra_repr(self) -> str:
        names = ("output_size", "spatial_scale", "sampling_ratio")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
