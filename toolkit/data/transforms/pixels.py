"""Resampling of arrays (H, W) or (H, W, C): natively for uint8, and through torch for other types."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from toolkit import _C
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

NEAREST, BILINEAR, BICUBIC = Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
# Newer Pillows have more filters.
NATIVE_FILTERS = range(Image.Resampling.HAMMING + 1)
_TORCH_MODES = {NEAREST: "nearest", BILINEAR: "bilinear", BICUBIC: "bicubic"}


def with_channels(image: np.ndarray) -> np.ndarray:
    """A view (H, W, C) of an image that may lack the last axis."""
    return image if image.ndim == 3 else image[..., None]


def resample_into(
    target: np.ndarray, source: np.ndarray, size: tuple[int, int], interp: int, rows: range, columns: range
) -> None:
    """Resize uint8 `source` to `size`, and write the `rows` and `columns` of that (step 1 or -1) to `target`.

    The target may be a window of an HWC image, or of a CHW image that is viewed as HWC.
    """
    source, target = with_channels(source), with_channels(target)[:: rows.step]
    _, pixel_stride, channel_stride = map(abs, source.strides)
    channels = source.shape[2]
    if channels > 1 and pixel_stride == 1 and target.strides[1] == 1:
        for c in range(channels):
            resample_into(target[:: rows.step, :, c], source[..., c], size, interp, rows, columns)
        return
    if pixel_stride > max(channels, 4) or (channels > 1 and channel_stride > 1):
        # The kernel reads every byte between the two ends of a row.
        source = np.ascontiguousarray(source)
    top, left = min(rows[0], rows[-1]), min(columns[0], columns[-1])
    _C.image.resample(source, target, *size, top, left, columns.step < 0, interp, get_num_threads())


def resize(image: np.ndarray, size: tuple[int, int], interp: int) -> np.ndarray:
    """Resize to (height, width) with one of Pillow's filters. Only uint8 images are antialiased."""
    if image.dtype == np.uint8 and image.ndim <= 3:
        if interp not in NATIVE_FILTERS:
            return through_pillow(image, lambda plane: plane.resize(size[::-1], interp))
        resized = np.empty(size + image.shape[2:], np.uint8)
        resample_into(resized, image, size, interp, range(size[0]), range(size[1]))
        return resized
    if image.dtype == bool:
        return resize(image.view(np.uint8), size, interp).view(bool)
    if interp == NEAREST:
        # Floats take the pixel under each corner, as torch does. Labels take the one under each centre.
        rows, columns = (
            _nearest(old, new, image.dtype.kind != "f") for old, new in zip(image.shape, size, strict=False)
        )
        return image.take(columns, 1).take(rows, 0)
    planes = F.interpolate(_to_planes(image), size, mode=_torch_mode(interp), align_corners=False)
    return _from_planes(planes, image)


def warp(
    image: np.ndarray, matrix: np.ndarray, size: tuple[int, int], interp: int, fill: float, fade: bool = True
) -> np.ndarray:
    """Sample an image of (height, width) `size` from `image`.

    Args:
        matrix: (2, 3), which takes a position in the result to one in `image`.
        interp: Pillow's NEAREST, BILINEAR or BICUBIC.
        fill: the value outside `image`.
        fade: whether the outermost pixels blend with `fill`. Only uint8 images can do without.
    """
    if image.dtype == bool:
        return warp(image.view(np.uint8), matrix, size, interp, bool(fill), fade).view(bool)
    # From here on, the centres of pixels are whole numbers.
    matrix = np.column_stack((matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5))
    height, width = size
    native = image.dtype == np.uint8 and image.ndim <= 3 and with_channels(image).shape[2] <= 4
    if native and interp in (NEAREST, BILINEAR):
        warped = np.empty(size + image.shape[2:], np.uint8)
        source = with_channels(contiguous(image))
        bilinear = interp == BILINEAR
        _C.image.warp(source, with_channels(warped), matrix, bilinear, fade, int(fill), get_num_threads())
        return warped
    x, y = (a * np.arange(width) + (b * np.arange(height) + c)[:, None] for a, b, c in matrix)
    if interp == NEAREST:
        x, y = np.rint(x).astype(np.intp), np.rint(y).astype(np.intp)
        warped = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]
        warped[(x < 0) | (y < 0) | (x >= image.shape[1]) | (y >= image.shape[0])] = fill
        return warped
    planes = _to_planes(image) - fill
    grid = np.stack(((2 * x + 1) / image.shape[1] - 1, (2 * y + 1) / image.shape[0] - 1), 2)
    positions = torch.from_numpy(grid)[None].to(planes.dtype)
    return _from_planes(
        F.grid_sample(planes, positions, _torch_mode(interp), align_corners=False) + fill, image
    )


def contiguous(image: np.ndarray) -> np.ndarray:
    """`np.ascontiguousarray`, which is slow on mirrored pixels and reversed channels."""
    if image.flags.c_contiguous or image.dtype != np.uint8 or image.ndim != 3:
        return np.ascontiguousarray(image)
    return resize(image, image.shape[:2], NEAREST)


def through_pillow(image: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Apply a Pillow operation to each channel by itself."""
    planes = [np.asarray(change(Image.fromarray(plane))) for plane in with_channels(image).transpose(2, 0, 1)]
    return np.dstack(planes).reshape(planes[0].shape + image.shape[2:])


def _nearest(old: int, new: int, centred: bool) -> np.ndarray:
    if centred:
        positions = np.cumsum(np.r_[old / new / 2, np.full(new - 1, old / new)])
    else:
        positions = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
    return np.minimum(positions.astype(np.intp), old - 1)


def _torch_mode(interp: int) -> str:
    if interp not in _TORCH_MODES:
        raise InputError(f"Interpolation {interp!r} is not available here. Use nearest, bilinear or bicubic.")
    return _TORCH_MODES[interp]  # type: ignore[index]


def _to_planes(image: np.ndarray) -> torch.Tensor:
    """(1, C, H, W) floats."""
    floats = np.require(image, np.result_type(image, np.float32), ["C", "W"])
    return torch.from_numpy(floats.reshape(-1).reshape(1, *image.shape[:2], -1)).permute(0, 3, 1, 2)


def _from_planes(planes: torch.Tensor, like: np.ndarray) -> np.ndarray:
    values = planes[0].permute(1, 2, 0).numpy()
    if like.dtype.kind != "f":
        limits = np.iinfo(like.dtype)
        values = np.rint(values).clip(limits.min, limits.max)
    return np.ascontiguousarray(values, like.dtype).reshape(values.shape[:2] + like.shape[2:])
