"""Ways to turn a list of samples into a batch: as they are, or as other libraries' models take it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from toolkit.structures import BitMasks, Instances, PolygonMasks
from toolkit.utils.errors import InputError


def trivial_batch_collator(batch: list[Any]) -> list[Any]:
    """The list of samples itself."""
    return batch


def pseudo_collate(data_batch: Sequence[Any]) -> Any:
    """Move the batch axis inside the samples' mappings and sequences. Nothing is stacked or converted.

    Two samples `{"inputs": [1, 2], "id": 7}` give `{"inputs": [(1, 1), (2, 2)], "id": [7, 7]}`: field, then
    view, then sample. A field that holds lists of different lengths, such as each image's annotations, has
    no views and stays a list with one entry for each sample.

    Raises:
        ValueError: the batch is empty.
        RuntimeError: the samples themselves are sequences of different lengths.
    """
    if len(data_batch) == 0:
        raise ValueError("pseudo_collate needs at least one sample.")
    if _is_sequence(data_batch[0]) and _is_ragged(data_batch):
        lengths = [len(sample) for sample in data_batch]
        raise RuntimeError(f"The samples of a batch must be of equal size, but their lengths are {lengths}.")
    return _transpose(data_batch)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _is_ragged(group: Sequence[Any]) -> bool:
    try:
        return len(set(map(len, group))) > 1
    except TypeError:
        return True


def _transpose(group: Sequence[Any]) -> Any:
    first = group[0]
    kind: Any = type(first)
    if isinstance(first, Mapping):
        fields = {key: _transpose([sample[key] for sample in group]) for key in first}
        return kind(first.default_factory, fields) if isinstance(first, defaultdict) else kind(fields)
    if not _is_sequence(first) or _is_ragged(group):
        return group
    columns = [_transpose(column) for column in zip(*group, strict=True)]
    if isinstance(first, tuple):
        return kind(*columns) if hasattr(first, "_fields") else columns
    try:
        return kind(columns)
    except TypeError:
        return columns


class TorchvisionCollator:
    """A `collate_fn` that gives the `(images, targets)` of `torchvision.models.detection`.

    Images are a list of RGB floats from 0 to 1. Each target is a `torchvision_target`, with the sample's
    "image_id" and its (height, width) before augmentation as "orig_size". A test sample has only those two.

    Args:
        image_format: the mapper's: "RGB", "BGR" or "L".
    """

    def __init__(self, image_format: str) -> None:
        self.image_format = _checked_format(image_format)

    def __call__(self, batch: Sequence[Mapping[str, Any]]) -> tuple[list[Tensor], list[dict[str, Any]]]:
        targets = []
        for sample in batch:
            size = original_size(sample)
            target: dict[str, Any] = {"orig_size": torch.tensor(size)}
            if "instances" in sample:
                target |= torchvision_target(sample["instances"], size)
            if "image_id" in sample:
                target["image_id"] = sample["image_id"]
            targets.append(target)
        return [_rgb(sample["image"], self.image_format) / 255 for sample in batch], targets


class HuggingFaceCollator:
    """A `collate_fn` that gives the padded "pixel_values", "pixel_mask" and "labels" of Hugging Face models.

    Each of the labels has "class_labels", "boxes", "area", "iscrowd", "size", "orig_size", any "masks", and
    the "image_id" if that is a number. Boxes are centre x, centre y, width and height, as fractions of the
    image's `frame`. Samples without "instances" give no labels.

    Args:
        processor: the model's image processor, for its normalisation and `pad_size`. The mapper decides the
            images' size, unless the processor has a `height` and `width`, or a `max_height` and `max_width`.
        image_format: the mapper's: "RGB", "BGR" or "L".
        pixel_mask: whether the model takes one. By default, whether the processor names it as an input.
    """

    def __init__(self, processor: Any, image_format: str, *, pixel_mask: bool | None = None) -> None:
        self.image_format = _checked_format(image_format)
        scale = processor.rescale_factor if processor.do_rescale else 1.0
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        self.mean, self.std = (torch.tensor(values).view(-1, 1, 1) / scale for values in (mean, std))
        size = processor.size if processor.do_resize else None
        self.fixed_size, self.max_size = _sides(size), _sides(size, "max_")
        self.pad_size = _sides(getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None))
        self.pixel_mask = "pixel_mask" in processor.model_input_names if pixel_mask is None else pixel_mask

    def __call__(self, batch: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        images = [self.prepare(_rgb(sample["image"], self.image_format)) for sample in batch]
        labelled = any("instances" in sample for sample in batch)
        inputs = self.inputs(images, [sample["instances"] for sample in batch] if labelled else None)
        for labels, sample in zip(inputs.get("labels", ()), batch, strict=False):
            labels["orig_size"] = torch.tensor(original_size(sample))
            if isinstance(sample.get("image_id"), Integral):
                labels["image_id"] = torch.tensor([sample["image_id"]])
        return inputs

    def prepare(self, image: Tensor) -> Tensor:
        """(3, H, W) RGB floats from 0 to 255, resized as the processor demands and normalised."""
        size = self.fixed_size or (image.shape[1], image.shape[2])
        if self.max_size:
            size = _fitted(size, self.max_size)
        if self.pad_size and (size[0] > self.pad_size[0] or size[1] > self.pad_size[1]):
            size = _fitted(size, self.pad_size)
        if size != image.shape[1:]:
            image = F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]
        return (image - self.mean.to(image.device)) / self.std.to(image.device)

    def inputs(self, images: Sequence[Tensor], truths: Sequence[Instances] | None = None) -> dict[str, Any]:
        """The model's keywords for prepared images."""
        padded = self.pad_size or [max(image.shape[axis] for image in images) for axis in (1, 2)]
        inputs: dict[str, Any] = {"pixel_values": torch.stack([_padded(image, padded) for image in images])}
        if self.pixel_mask:
            shown = [torch.ones_like(image[0], dtype=torch.int64) for image in images]
            inputs["pixel_mask"] = torch.stack([_padded(each, padded) for each in shown])
        if truths is not None:
            pairs = zip(truths, images, strict=True)
            inputs["labels"] = [self._labels(truth, image.shape[1:], padded) for truth, image in pairs]
        return inputs

    def frame(self, size: Sequence[int], padded: Sequence[int]) -> Sequence[int]:
        """What an image's boxes are fractions of: the image alone if a mask hides the padding, as the model's
        predictions are read. Without one, or with a `pad_size`, the padded image."""
        return size if self.pixel_mask and not self.pad_size else padded

    def _labels(self, truth: Instances, size: Sequence[int], padded: Sequence[int]) -> dict[str, Tensor]:
        """`size` is that of the image, which may have been resized since `truth` was made."""
        fields, corners = _common_fields(truth), truth.gt_boxes.tensor
        zoom_y, zoom_x = (new / old for new, old in zip(size, truth.image_size, strict=True))
        height, width = self.frame(size, padded)
        boxes = torch.cat([truth.gt_boxes.get_centers(), corners[:, 2:] - corners[:, :2]], dim=1)
        fields["boxes"] = boxes * boxes.new_tensor([zoom_x / width, zoom_y / height] * 2)
        fields["area"] *= zoom_x * zoom_y
        if truth.has("gt_masks"):
            masks = _bitmasks(truth).view(torch.uint8)
            if masks.shape[1:] != tuple(size):
                masks = F.interpolate(masks[:, None], tuple(size), mode="nearest-exact")[:, 0]
            fields["masks"] = _padded(masks, padded)
        return {
            "class_labels": truth.gt_classes,
            "size": truth.gt_classes.new_tensor([height, width]),
            **fields,
        }


def torchvision_target(truth: Instances, original: Sequence[int]) -> dict[str, Tensor]:
    """The "boxes", "labels", "area" and "iscrowd" of an image's objects, and any "masks" and "keypoints".

    Labels count from 1, since 0 is the background. Keypoints count as in a COCO file, from the centre of the
    first pixel of the image at its `original` (height, width).
    """
    target = {"boxes": truth.gt_boxes.tensor, "labels": truth.gt_classes + 1, **_common_fields(truth)}
    if truth.has("gt_masks"):
        target["masks"] = _bitmasks(truth).view(torch.uint8)
    if truth.has("gt_keypoints"):
        points = truth.gt_keypoints.tensor
        half_pixel = [truth.image_size[1] / original[1] / 2, truth.image_size[0] / original[0] / 2, 0]
        target["keypoints"] = points - points.new_tensor(half_pixel) * (points[..., 2:] > 0)
    return target


def original_size(sample: Mapping[str, Any]) -> tuple[int, int]:
    """The (height, width) that a sample's predictions are scored at."""
    height, width = sample["image"].shape[-2:]
    return sample.get("height", height), sample.get("width", width)


def _sides(size: Any, prefix: str = "") -> tuple[int, int] | None:
    """The height and width in one of a processor's sizes, if it has both."""
    sides = size and (size.get(f"{prefix}height"), size.get(f"{prefix}width"))
    return sides if sides and all(sides) else None


def _fitted(size: tuple[int, int], limit: tuple[int, int]) -> tuple[int, int]:
    scale = min(limit[0] / size[0], limit[1] / size[1])
    return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)


def _padded(planes: Tensor, size: Sequence[int]) -> Tensor:
    return F.pad(planes, (0, size[1] - planes.shape[-1], 0, size[0] - planes.shape[-2]))


def _common_fields(truth: Instances) -> dict[str, Tensor]:
    if truth.gt_boxes.tensor.shape[1] != 4:
        raise InputError("These models take upright boxes. Give the mapper use_rotated_boxes=False.")
    crowds = truth.iscrowd.long() if truth.has("iscrowd") else torch.zeros_like(truth.gt_classes)
    return {"area": truth.gt_boxes.area(), "iscrowd": crowds}


def _bitmasks(truth: Instances) -> Tensor:
    masks = truth.gt_masks
    if isinstance(masks, PolygonMasks):
        masks = BitMasks.from_polygon_masks(masks, *truth.image_size)
    return masks.tensor.to(truth.gt_classes.device)


def _checked_format(image_format: str) -> str:
    if image_format not in ("RGB", "BGR", "L"):
        raise InputError(f'image_format is the mapper\'s, "RGB", "BGR" or "L", not {image_format!r:.80}.')
    return image_format


def _rgb(image: Tensor, image_format: str) -> Tensor:
    if image.dtype != torch.uint8:
        raise InputError(
            f"The collator scales images itself, so it takes uint8, not {image.dtype}. "
            "Leave Normalize, ToFloat and ToDtype out of the augmentations."
        )
    return (image.flip(0) if image_format == "BGR" else image).float().expand(3, -1, -1)
