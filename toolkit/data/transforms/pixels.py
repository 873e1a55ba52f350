"""Resampling of arrays (H, W) or (H, W, C): in native code, except that torch resizes floats."""

from collections.abc import Callable

import numpy as np
import torch.nn.functional as F
from PIL import Image

from toolkit import _C
from toolkit.data.encoded_image import Region
from toolkit.structures._rows import from_array
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

NEAREST, BILINEAR, BICUBIC = Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
# Newer Pillows have more filters.
NATIVE_FILTERS = frozenset(range(Image.Resampling.HAMMING + 1))
_TORCH_MODES: dict[int, str] = {NEAREST: "nearest", BILINEAR: "bilinear", BICUBIC: "bicubic"}


def with_channels(image: np.ndarray) -> np.ndarray:
    """A view (H, W, C) of an image that may lack the last axis."""
    return image if image.ndim == 3 else image[..., None]


def resample_into(
    target: np.ndarray,
    source: np.ndarray,
    size: tuple[int, int],
    interp: int,
    rows: range,
    columns: range,
    region: Region | None = None,
) -> None:
    """Resize uint8 `source` to `size`, and write the `rows` and `columns` of that (step 1 or -1) to `target`.

    The target may be a window of an HWC image, or of a CHW image that is viewed as HWC.
    With a `region`, only that part of the source is resized.
    """
    source, target = with_channels(source), with_channels(target)[:: rows.step]
    _, pixel_stride, channel_stride = map(abs, source.strides)
    channels = source.shape[2]
    if channels > 1 and pixel_stride == 1 and target.strides[1] == 1:
        for c in range(channels):
            resample_into(target[:: rows.step, :, c], source[..., c], size, interp, rows, columns, region)
        return
    if pixel_stride > max(channels, 4) or (channels > 1 and channel_stride > 1):
        # The kernel reads every byte between the two ends of a row.
        source = np.ascontiguousarray(source)
    top, left = min(rows[0], rows[-1]), min(columns[0], columns[-1])
    _C.image.resample(source, target, *size, top, left, columns.step < 0, interp, get_num_threads(), region)


def resize(image: np.ndarray, size: tuple[int, int], interp: int) -> np.ndarray:
    """Resize to (height, width) with one of Pillow's filters. Only uint8 images are antialiased."""
    if image.dtype == np.uint8 and image.ndim <= 3:
        if interp not in NATIVE_FILTERS:
            return through_pillow(image, lambda plane: plane.resize(size[::-1], interp))
        resized = np.empty(size + image.shape[2:], np.uint8)
        resample_into(resized, image, size, interp, range(size[0]), range(size[1]))
        return resized
    if image.dtype.kind == "b" or (interp == NEAREST and image.dtype.kind in "iu"):
        # Labels of any width move as so many channels of bytes.
        channels = np.ascontiguousarray(image).reshape(*image.shape[:2], -1).view(np.uint8)
        return resize(channels, size, NEAREST).view(image.dtype).reshape(size + image.shape[2:])
    _require_simple(interp)
    floats = from_array(
        np.ascontiguousarray(image, np.promote_types(image.dtype, np.float32)).reshape(
            1, *image.shape[:2], -1
        )
    )
    planes = F.interpolate(floats.permute(0, 3, 1, 2), size, mode=_TORCH_MODES[interp])
    return _restored(planes.numpy()[0].transpose(1, 2, 0), image)


def warp(
    image: np.ndarray, matrix: np.ndarray, size: tuple[int, int], interp: int, fill: float, fade: bool = True
) -> np.ndarray:
    """Sample an image of (height, width) `size` from `image`.

    Args:
        matrix: (2, 3), which takes a position in the result to one in `image`.
        interp: Pillow's NEAREST, BILINEAR or BICUBIC.
        fill: the value outside `image`.
        fade: whether the outermost pixels blend with `fill`, or reach unchanged to the image's edge.
    """
    _require_simple(interp)
    if image.dtype == bool:
        return warp(image.view(np.uint8), matrix, size, interp, bool(fill), fade).view(bool)
    source = contiguous(image)
    if source.ndim != 3:
        source = source.reshape(*image.shape[:2], -1)
    if source.dtype.char not in "Bfd":
        source = source.astype(np.result_type(source, np.float32))
    warped = np.empty(size + source.shape[2:], source.dtype)
    # For the kernel, the centres of pixels are whole numbers.
    (a, b, x), (c, d, y) = matrix.tolist()
    centred = (a, b, x + (a + b - 1) / 2, c, d, y + (c + d - 1) / 2)
    _C.image.warp(source, warped, np.array(centred), interp, fade, fill, get_num_threads())
    return _restored(warped, image)


def contiguous(image: np.ndarray) -> np.ndarray:
    """`np.ascontiguousarray`, which is slow on mirrored pixels and reversed channels."""
    if image.flags.c_contiguous or image.dtype != np.uint8 or image.ndim != 3:
        return np.ascontiguousarray(image)
    return resize(image, image.shape[:2], NEAREST)


def through_pillow(image: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Apply a Pillow operation to each channel by itself."""
    planes = [np.asarray(change(Image.fromarray(plane))) for plane in with_channels(image).transpose(2, 0, 1)]
    return np.dstack(planes).reshape(planes[0].shape + image.shape[2:])


def _require_simple(interp: int) -> None:
    if interp not in _TORCH_MODES:
        raise InputError(f"Interpolation {interp!r} is not available here. Use nearest, bilinear or bicubic.")


def _restored(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Fresh (H, W, C) values in the type and with the channel axes of `like`."""
    if values.dtype != like.dtype and like.dtype.kind != "f":
        limits = np.iinfo(like.dtype)
        np.rint(values, out=values).clip(limits.min, limits.max, out=values)
    return np.ascontiguousarray(values, like.dtype).reshape(values.shape[:2] + like.shape[2:])
