"""Run the transforms of albumentations and `torchvision.transforms.v2`. Neither is imported to find them.

A library gets the image, the boxes, and `pixel_indices` as a mask. Masks and keypoints follow from that, so
they agree with the pixels whatever the library's own conventions, and a mirror is seen for what it is.

The image is RGB for the library. Polygons that move are traced anew from their masks.
"""

import copy
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from toolkit.data.transforms.tracing import TracedTransform, pixel_indices
from toolkit.utils.errors import InputError

Run: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray | None], tuple[Any, np.ndarray, np.ndarray]]
"""From an image, (N, 4) boxes and a label map to the image, the moved indices and (M, 5) boxes with rows."""


def library_runner(pipeline: Any) -> Run | None:
    """What runs `pipeline`, if it is an instance of a library's classes, which are then imported already."""
    if (library := sys.modules.get("albumentations")) and isinstance(
        pipeline, (library.BaseCompose, library.BasicTransform)
    ):
        return _Albumentations(pipeline)
    if (library := sys.modules.get("torchvision.transforms.v2")) and isinstance(pipeline, library.Transform):
        return _Torchvision(pipeline)
    return None


def run_on(run: Run, pipeline: Any, aug_input: Any) -> TracedTransform:
    """Transform an `AugInput` in place, with the `library_runner` of `pipeline`."""
    image = aug_input.image
    h, w = image.shape[:2]
    # Both libraries take colours to be RGB.
    channels = np.s_[..., ::-1] if aug_input.image_format == "BGR" else np.s_[...]
    boxes = aug_input.object_boxes().clip(0, (w, h, w, h))
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 1e-3).all(1)]
    result, indices, moved = run(image[channels].copy(), boxes, aug_input.sem_seg)
    result = _as_array(result)
    result = result[..., None] if result.ndim < image.ndim else result
    if indices.shape != (2, *result.shape[:2]):
        raise InputError(
            f"A transform made the image {result.shape[:2]}, but left its masks {indices.shape[1:]}. "
            "One that moves pixels must move masks too."
        )
    transform = TracedTransform(h, w, indices, boxes, moved, aug_input.keypoint_hflip_indices)
    aug_input.image = None
    aug_input.transform(transform)
    aug_input.image = result[channels]
    # To both libraries, floats run from 0 to 1.
    if result.dtype.kind == "f" and (image.dtype.kind != "f" or _has_scaling_step(pipeline)):
        aug_input.normalised = True
    return transform


class _Albumentations:
    def __init__(self, pipeline: Any) -> None:
        import albumentations as A

        steps, prob, filters = [pipeline], 1.0, A.BboxParams("pascal_voc")
        if isinstance(pipeline, A.Compose):
            steps, prob = pipeline.transforms, pipeline.p
            if "bboxes" in pipeline.processors:
                filters = copy.copy(pipeline.processors["bboxes"].params)
                filters.format, filters.label_fields = "pascal_voc", None
        with warnings.catch_warnings():
            # It says this of a pipeline that only changes colours.
            warnings.filterwarnings("ignore", "Got processor for bboxes")
            self.compose = A.Compose(
                copy.deepcopy([*steps]),
                bbox_params=filters,
                additional_targets={"indices": "mask"},
                p=prob,
                mask_interpolation=0,  # OpenCV's nearest.
            )

    def __call__(self, image: np.ndarray, boxes: np.ndarray, labels: np.ndarray | None) -> Any:
        seed = int(np.random.randint(1 << 63, dtype=np.int64))
        self.compose.set_random_state(np.random.default_rng(seed), random.Random(seed))
        result = self.compose(
            image=image,
            bboxes=np.column_stack([boxes, np.arange(len(boxes))]).astype(np.float32),
            indices=pixel_indices(image.shape[:2]).transpose(1, 2, 0).copy(),
            # Only for the crops that look at it.
            **({} if labels is None else {"mask": labels.astype(np.float32)}),
        )
        indices = np.asarray(result["indices"])
        # ToTensorV2 may have put the two planes first.
        is_planar = indices.shape[:2] != _as_array(result["image"]).shape[:2] and len(indices) == 2
        indices = indices if is_planar else indices.transpose(2, 0, 1)
        return result["image"], indices, np.asarray(result["bboxes"], np.float64).reshape(-1, 5)


class _Torchvision:
    """It draws from torch's global generator."""

    def __init__(self, pipeline: Any) -> None:
        from torchvision.transforms import v2

        self.pipeline = pipeline
        # ToPureTensor makes boxes forget their format.
        formats = [step.format for step in _steps(pipeline) if isinstance(step, v2.ConvertBoundingBoxFormat)]
        self.last_format = formats[-1] if formats else "XYXY"

    def __call__(self, image: np.ndarray, boxes: np.ndarray, labels: np.ndarray | None) -> Any:
        import torch
        from torchvision import tv_tensors
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        size = image.shape[:2]
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes.astype(np.float32), format="XYXY", canvas_size=size),
            "labels": torch.arange(len(boxes)),
            "indices": [_whole_mask()(plane) for plane in pixel_indices(size)],
        }
        result, target = self.pipeline(tv_tensors.Image(np.atleast_3d(image).transpose(2, 0, 1)), target)
        box_format = getattr(target["boxes"], "format", self.last_format)
        corners = convert_bounding_box_format(target["boxes"].as_subclass(torch.Tensor), box_format, "XYXY")
        moved = np.column_stack([corners.double().numpy(), target["labels"].numpy()])
        return result, np.stack([plane.numpy() for plane in target["indices"]]), moved


@cache
def _whole_mask() -> type:
    import torch
    from torchvision import tv_tensors

    class WholeMask(tv_tensors.Mask):
        """SanitizeBoundingBoxes would take a plain Mask's rows for objects, and keep only some."""

        def __getitem__(self, key: Any) -> Any:
            is_selection = torch.is_tensor(key) and key.dtype == torch.bool and key.ndim == 1
            return self if is_selection else super().__getitem__(key)

    return WholeMask


def _steps(pipeline: Any) -> Iterator[Any]:
    yield pipeline
    for step in getattr(pipeline, "transforms", ()):
        yield from _steps(step)


def _has_scaling_step(pipeline: Any) -> bool:
    steps: list[type] = []
    if library := sys.modules.get("albumentations"):
        steps += [library.Normalize, library.ToFloat]
    if library := sys.modules.get("torchvision.transforms.v2"):
        steps.append(library.Normalize)
    return any(isinstance(step, tuple(steps)) for step in _steps(pipeline))


def _as_array(image: Any) -> np.ndarray:
    """(H, W) or (H, W, C), from such an array, a Pillow image or a (C, H, W) tensor."""
    if hasattr(image, "permute"):
        return image.permute(1, 2, 0).numpy()
    return image if isinstance(image, np.ndarray) else np.array(image)
