"""Make the flipped and scaled views of a sample, and map predictions on them back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from toolkit.config import configurable
from toolkit.data import transforms as T
from toolkit.data.transforms.mirroring import FlipIndices, flip_order
from toolkit.modeling.postprocessing import detector_postprocess, sem_seg_postprocess
from toolkit.structures import BitMasks, Instances, ROIMasks
from toolkit.utils.errors import InputError


class DatasetMapperTTA:
    """From a sample with an `image` (C, H, W) to its views: each size, unflipped and then flipped.

    Args:
        min_sizes: lengths of the shorter side. 0 keeps the image's size.
        max_size: the most that the longer side may have.
    """

    @configurable
    def __init__(self, min_sizes: Sequence[int], max_size: int, flip: bool) -> None:
        if not isinstance(min_sizes, Sequence) or not min_sizes or min(min_sizes) < 0 or max_size < 1:
            raise InputError(
                f"min_sizes is a list of lengths and max_size a length, not {min_sizes} and {max_size}."
            )
        self.min_sizes, self.max_size, self.flip = list(min_sizes), max_size, flip

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        options = cfg.TEST.AUG
        return {"min_sizes": options.MIN_SIZES, "max_size": options.MAX_SIZE, "flip": options.FLIP}

    def __call__(self, dataset_dict: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Each view also has `transforms`, which lead from the original `height` and `width` to it."""
        return [view for views in self.views_by_size(dataset_dict) for view in views]

    def views_by_size(self, sample: Mapping[str, Any]) -> Iterator[list[dict[str, Any]]]:
        if not isinstance(sample, Mapping) or not isinstance(sample.get("image"), Tensor):
            raise InputError('Test-time augmentation takes a list of dicts with an "image" tensor (C, H, W).')
        image = sample["image"]
        given: tuple[int, int] = image.shape[1], image.shape[2]
        original = sample.get("height", given[0]), sample.get("width", given[1])
        earlier = [] if original == given else [T.ResizeTransform(*original, *given)]
        for length in self.min_sizes:
            size = T.ResizeShortestEdge.get_output_shape(*given, length, self.max_size) if length else given
            view = {**sample, "height": original[0], "width": original[1]}
            steps = list(earlier)
            if size != given:
                steps.append(T.ResizeTransform(*given, *size))
                pixels = steps[-1].apply_image(image.permute(1, 2, 0).cpu().numpy())
                view["image"] = torch.from_numpy(pixels).permute(2, 0, 1).contiguous().to(image.device)
                if "proposals" in view:
                    view["proposals"] = detector_postprocess(view["proposals"], *size)
            view["transforms"] = T.TransformList(steps)
            if not self.flip:
                yield [view]
                continue
            mirror = {**view, "image": _mirrored(view["image"])}
            mirror["transforms"] = T.TransformList([*steps, T.HFlipTransform(size[1])])
            if "proposals" in view:
                mirror["proposals"] = flip_instances(view["proposals"], None)
            yield [view, mirror]


def map_back(
    output: Mapping[str, Any], size: tuple[int, int], flipped: bool, keypoint_order: FlipIndices
) -> dict[str, Any]:
    """A view's "instances" and "sem_seg" in the original image's frame, of (height, width) `size`."""
    restored = dict(output)
    if "instances" in output:
        found = _resize_instances(output["instances"], size)
        restored["instances"] = flip_instances(found, keypoint_order) if flipped else found
    if "sem_seg" in output:
        classes = output["sem_seg"]
        if classes.shape[-2:] != size:
            scores = classes.is_floating_point()
            classes = (
                sem_seg_postprocess(classes, classes.shape[1:], *size) if scores else _nearest(classes, size)
            )
        restored["sem_seg"] = _mirrored(classes) if flipped else classes
    return restored


def flip_instances(instances: Instances, keypoint_order: FlipIndices) -> Instances:
    """Predictions as in a left-right mirror. `keypoint_order` says what each keypoint becomes there."""
    fields, width = dict(instances.get_fields()), instances.image_size[1]
    for name in fields.keys() & {"pred_boxes", "proposal_boxes"}:
        fields[name] = type(fields[name])(_mirrored_boxes(fields[name].tensor, width))
    if "pred_masks" in fields:
        fields["pred_masks"] = _mirrored(fields["pred_masks"])
    if "pred_keypoints" in fields:
        order = _flip_orders(instances, keypoint_order)
        rows = torch.arange(len(order), device=order.device)[:, None]
        points = fields["pred_keypoints"] = fields["pred_keypoints"][rows, order]
        points[..., 0] = width - points[..., 0]
        if "pred_keypoint_heatmaps" in fields:
            heatmaps = fields["pred_keypoint_heatmaps"][rows, order]
            fields["pred_keypoint_heatmaps"] = heatmaps.flip(-1)
    return Instances(instances.image_size, **fields)


def _flip_orders(instances: Instances, indices: FlipIndices) -> Tensor:
    """(N, K). A class without indices has no keypoints, so its predictions stay."""
    count = instances.pred_keypoints.shape[1]
    if isinstance(indices, Mapping):
        classes = instances.pred_classes.tolist()
        orders = [flip_order({category: (), **indices}, count, category) for category in classes]
    else:
        orders = [flip_order(indices, count)] * len(instances)
    return torch.tensor(orders, dtype=torch.int64, device=instances.pred_keypoints.device).view(-1, count)


def _mirrored_boxes(boxes: Tensor, width: int) -> Tensor:
    if boxes.shape[1] == 4:
        x1, y1, x2, y2 = boxes.unbind(1)
        return torch.stack((width - x2, y1, width - x1, y2), 1)
    x, y, w, h, angle = boxes.unbind(1)
    return torch.stack((width - x, y, w, h, -angle), 1)


def _resize_instances(instances: Instances, size: tuple[int, int]) -> Instances:
    """Afterwards, masks are a tensor (N, height, width)."""
    fields = instances.get_fields()
    masks = fields.get("pred_masks")
    if isinstance(masks, ROIMasks) or (isinstance(masks, Tensor) and masks.ndim == 4):
        return detector_postprocess(instances, *size)
    if isinstance(masks, BitMasks):
        return _resize_instances(
            Instances(instances.image_size, **fields | {"pred_masks": masks.tensor}), size
        )
    if tuple(instances.image_size) == size:
        return instances
    # Under another name, since post-processing would take these masks for ones within boxes.
    fields = {"whole_masks" if name == "pred_masks" else name: field for name, field in fields.items()}
    resized = detector_postprocess(Instances(instances.image_size, **fields), *size)
    if resized.has("whole_masks"):
        resized.pred_masks = _nearest(resized.get_fields().pop("whole_masks"), size)
    return resized


def _nearest(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize the last two axes of labels or masks of any type."""
    for axis, length in zip((-2, -1), size, strict=True):
        centres = (torch.arange(length, device=maps.device) * 2 + 1) * maps.shape[axis] // (2 * length)
        maps = maps.index_select(axis, centres)
    return maps


def _mirrored(maps: Tensor) -> Tensor:
    # torch has a vectorised flip for bytes, but not for bools.
    return maps.view(torch.uint8).flip(-1).view(torch.bool) if maps.dtype is torch.bool else maps.flip(-1)
