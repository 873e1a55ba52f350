"""Images of different sizes in one padded tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from toolkit.utils.errors import InputError


class ImageList:
    """A `tensor` (N, ..., H, W) of images padded at the right and bottom, and their `image_sizes`."""

    def __init__(self, tensor: Tensor, image_sizes: list[tuple[int, int]]) -> None:
        self.tensor = tensor
        self.image_sizes = image_sizes

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def to(self, *args: Any, **kwargs: Any) -> "ImageList":
        return ImageList(self.tensor.to(*args, **kwargs), self.image_sizes)

    def __len__(self) -> int:
        return len(self.image_sizes)

    def __getitem__(self, idx: int) -> Tensor:
        """One image without its padding, as a view."""
        height, width = self.image_sizes[idx]
        return self.tensor[idx, ..., :height, :width]

    @staticmethod
    def from_tensors(
        tensors: Sequence[Tensor],
        size_divisibility: int = 0,
        pad_value: float = 0.0,
        padding_constraints: Mapping[str, int] | None = None,
    ) -> "ImageList":
        """Pad images (..., H, W), which differ only in H and W, to the largest of them.

        Args:
            size_divisibility: the padded height and width are multiples of it.
            padding_constraints: may hold "square_size", the side to pad to, and "size_divisibility",
                which replaces the argument.
        """
        if len(tensors) == 0:
            raise InputError("ImageList.from_tensors needs at least one image.")
        leading = tensors[0].shape[:-2]
        if any(image.ndim < 2 or image.shape[:-2] != leading for image in tensors):
            shapes = [tuple(image.shape) for image in tensors]
            raise InputError(f"Images may differ only in their last two dimensions, unlike {shapes}.")
        dtype = tensors[0].dtype
        for image in tensors:
            if image.dtype is not dtype and not torch.can_cast(image.dtype, dtype):
                raise InputError(f"An image of {image.dtype} would lose its values in a batch of {dtype}.")
        sizes = [(image.shape[-2], image.shape[-1]) for image in tensors]
        height, width = map(max, zip(*sizes, strict=True))
        constraints = padding_constraints or {}
        if (side := constraints.get("square_size", 0)) > 0:
            if side < max(height, width):
                raise InputError(f"Images of up to {height} x {width} do not fit a square_size of {side}.")
            height = width = side
        if (step := constraints.get("size_divisibility", size_divisibility)) > 1:
            height, width = height + -height % step, width + -width % step

        batch = tensors[0].new_empty(len(tensors), *leading, height, width)
        # On a CPU, writing each pixel once is what counts; on a GPU, the number of kernels.
        fill_margins = batch.is_cpu
        if not fill_margins:
            batch.fill_(pad_value)
        for i, (image, (h, w)) in enumerate(zip(tensors, sizes, strict=True)):
            batch[i, ..., :h, :w] = image
            if fill_margins and w < width:
                batch[i, ..., :h, w:] = pad_value
            if fill_margins and h < height:
                batch[i, ..., h:, :] = pad_value
        return ImageList(batch, sizes)
