"""Read the files that a record names: its image, its label map and its panoptic PNG."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from toolkit.annotations import rle
from toolkit.data.encoded_image import open_jpeg
from toolkit.data.image_cache import read_cached
from toolkit.data.transforms.color import LUMA
from toolkit.data.transforms.fusion import Source
from toolkit.data.transforms.objects import Annotation
from toolkit.data.transforms.pixels import contiguous
from toolkit.io import images
from toolkit.io.pixel_rules import PixelRules, rules_in_force
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError

Record = dict[str, Any]

_YUV = "YUV-BT.601"
_YUV_FROM_RGB = np.array((LUMA, (-0.14713, -0.28886, 0.436), (0.615, -0.51499, -0.10001)))


class SizeMismatchError(InputError):
    """An image is not of the size that its record gives."""


def read_image(
    file_name: images.ImageSource,
    format: str | None = None,
    *,
    recorded_size: tuple[int, int] | None = None,
    rules: PixelRules | None = None,
) -> np.ndarray:
    """Decode an image, given as a path or as its file's bytes, turned upright as its EXIF data says.

    Args:
        format: "BGR", "YUV-BT.601" or a Pillow mode such as "RGB" or "L". None keeps the file's channels.
        recorded_size: the (height, width) in the annotations. If it fits only the pixels as they are
            stored, they are not turned.
        rules: the dataset's range of values and EXIF frame. Within a loader they are by default those of
            the record that is being mapped. `**reading_of(record)` gives both keywords.

    Returns:
        (H, W, C) uint8, with C = 1 for "L". YUV is in floats, with Y from 0 to 1.
    """
    return _decode(file_name, images.image_name(file_name), format, recorded_size, rules or rules_in_force())


def open_image(
    file_name: images.ImageSource, format: str, *, recorded_size: tuple[int, int] | None, rules: PixelRules
) -> Source:
    """As `read_image`, but a JPEG is left to be decoded as far as an `AugInput` needs it."""
    data, name = images.contents_of(file_name), images.image_name(file_name)
    how = name, format, recorded_size, rules
    return open_jpeg(data, *how) or _decode(data, *how)


def _decode(
    file: images.ImageSource, name: str, format: str | None, size: tuple[int, int] | None, rules: PixelRules
) -> np.ndarray:
    mode = "RGB" if format == _YUV else format
    pixels = read_cached(images.read_pixels, file, name=name, mode=mode, recorded_size=size, rules=rules)
    return _finish(pixels, format)


def convert_PIL_to_numpy(image: Image.Image, format: str | None) -> np.ndarray:
    """A Pillow image as the array that `read_image` would give."""
    mode = "RGB" if format in ("BGR", _YUV) else format or image.mode
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    # Pillow's array is read-only, so each way makes a new one.
    return contiguous(pixels[..., ::-1]) if format == "BGR" else _finish(pixels.copy(), format)


def _finish(pixels: np.ndarray, format: str | None) -> np.ndarray:
    if format == _YUV:
        return pixels @ (_YUV_FROM_RGB.T / 255)
    return pixels[..., None] if format == "L" else pixels


def convert_image_to_rgb(image: np.ndarray | torch.Tensor, format: str) -> np.ndarray:
    """An (H, W, C) image in a format of `read_image` as (H, W, 3) RGB, from 0 to 255."""
    pixels = image.cpu().numpy() if isinstance(image, torch.Tensor) else image
    if format == "BGR":
        return contiguous(pixels[..., 2::-1])
    if format == _YUV:
        return pixels @ (np.linalg.inv(_YUV_FROM_RGB).T * 255)
    picture = Image.frombytes(format, pixels.shape[1::-1], pixels.astype(np.uint8).tobytes())
    return np.array(picture.convert("RGB"))


def check_image_size(dataset_dict: dict[str, Any], image: Source) -> None:
    """Raise `SizeMismatchError` unless the record's "height" and "width" are right. Adds missing ones."""
    height, width = image.shape[:2]
    recorded = dataset_dict.get("height", height), dataset_dict.get("width", width)
    if recorded != (height, width):
        remedy = (
            "If it has an EXIF orientation, check the dataset's exif_frame, and in a mapper of your own "
            "use read_image(..., **reading_of(record))."
            if recorded == (width, height)
            else "Was it resized after labelling? `toolkit check --decode` lists every such image."
        )
        name = images.image_name(dataset_dict.get("file_name") or "An image")
        raise SizeMismatchError(
            f"{name} is {width} x {height} (width x height), "
            f"but its record says {recorded[1]} x {recorded[0]}. {remedy}"
        )
    dataset_dict["height"], dataset_dict["width"] = recorded


def image_file_of(record: Record) -> images.ImageSource | None:
    """A record's image file, or None if the record holds pixels."""
    if isinstance(record.get("image"), np.ndarray) and "file_name" not in record:
        return None
    return record["image"] if isinstance(record.get("image"), bytes) else record["file_name"]


def check_label_size(path: Any, labels: np.ndarray, record: Record) -> None:
    if labels.shape[:2] != (size := images.recorded_size_of(record)):
        raise SizeMismatchError(
            f"The label map {images.image_name(path)} is {labels.shape[:2]}, but its image is {size}."
        )


def panoptic_annotations(record: Record) -> list[Annotation]:
    """An annotation with a box and a mask for each segment that has pixels and is no crowd."""
    if "pan_seg_file_name" not in record:
        raise InputError('use_panoptic needs records with "pan_seg_file_name" and "segments_info".')
    ids = read_cached(images.read_segment_ids, record["pan_seg_file_name"], **images.reading_of(record))
    check_label_size(record["pan_seg_file_name"], ids, record)
    segments = [each for each in record["segments_info"] if not each.get("iscrowd")]
    # As RLEs, the segments that a crop leaves out take next to no memory.
    masks = [rle.encode(ids == each["id"]) for each in segments]
    return [
        {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": each["category_id"], "segmentation": mask}
        for each, mask, box in zip(segments, masks, rle.to_bbox(masks).tolist(), strict=True)
        if box[2]
    ]
