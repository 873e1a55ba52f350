"""Augmentations that cut out a part of the image. Sizes are (height, width)."""

from collections.abc import Sequence

import numpy as np
from fvcore.transforms import CropTransform, NoOpTransform, PadTransform, Transform, TransformList

from toolkit.data.transforms.augmentation import Augmentation, shape_only
from toolkit.data.transforms.geometric import as_pair
from toolkit.utils.errors import InputError, unknown_name

_CROP_TYPES = ("relative", "relative_range", "absolute", "absolute_range")


class FixedSizeCrop(Augmentation):
    """Cut out `crop_size` at a random place. With `pad`, fill up a smaller image at the right and bottom."""

    def __init__(
        self, crop_size: Sequence[int], pad: bool = True, pad_value: float = 128.0, seg_pad_value: int = 255
    ) -> None:
        self.crop_size, self.pad = as_pair(crop_size), pad
        self.pad_value, self.seg_pad_value = pad_value, seg_pad_value

    @shape_only
    def get_transform(self, image: np.ndarray) -> TransformList:
        (h, w), (full_h, full_w) = image.shape[:2], self.crop_size
        kept_h, kept_w = min(h, full_h), min(w, full_w)
        along = np.random.random()
        steps = [
            CropTransform(round((w - kept_w) * along), round((h - kept_h) * along), kept_w, kept_h, w, h)
        ]
        if self.pad:
            margins = (0, 0, full_w - kept_w, full_h - kept_h)
            steps.append(PadTransform(*margins, kept_w, kept_h, self.pad_value, self.seg_pad_value))
        return TransformList(steps)


class RandomCrop(Augmentation):
    """Cut out a rectangle at a random place.

    Args:
        crop_type: what the two numbers of `crop_size` are. "relative": the fractions of the height and width
            to keep. "relative_range": the least such fractions. "absolute": the height and width in pixels.
            "absolute_range": the least and greatest length of either side.
    """

    def __init__(self, crop_type: str, crop_size: Sequence[float]) -> None:
        if crop_type not in _CROP_TYPES:
            raise unknown_name("crop_type", crop_type, _CROP_TYPES)
        self.crop_type, self.crop_size = crop_type, as_pair(crop_size)
        first, second = self.crop_size
        if min(first, second) < 0 or (crop_type.startswith("relative") and max(first, second) > 1):
            raise InputError(f"{crop_size} is no {crop_type} crop_size. Fractions are from 0 to 1.")
        if crop_type == "absolute_range" and first > second:
            raise InputError(f"An absolute_range is the least length and then the greatest, not {crop_size}.")

    @shape_only
    def get_transform(self, image: np.ndarray) -> CropTransform:
        h, w = image.shape[:2]
        crop_h, crop_w = self.get_crop_size((h, w))
        top = np.random.randint(h - crop_h + 1)
        return CropTransform(np.random.randint(w - crop_w + 1), top, crop_w, crop_h, w, h)

    def get_crop_size(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """Draw the height and width to keep."""
        (h, w), (first, second) = image_size, self.crop_size
        if self.crop_type == "absolute":
            h, w = min(first, h), min(second, w)
        elif self.crop_type == "absolute_range":
            h, w = (np.random.randint(min(side, first), min(side, second) + 1) for side in (h, w))
        else:
            if self.crop_type == "relative_range":
                least = np.array(self.crop_size, np.float32)
                first, second = least + np.random.random(2) * (1 - least)
            h, w = h * first + 0.5, w * second + 0.5
        return int(h) or 1, int(w) or 1


class RandomCrop_CategoryAreaConstraint(Augmentation):
    """A `RandomCrop` that tries ten times for a crop in which no label has `single_category_max_area`.

    That is a fraction of the pixels whose label is not `ignored_category`.
    """

    def __init__(
        self,
        crop_type: str,
        crop_size: Sequence[float],
        single_category_max_area: float = 1.0,
        ignored_category: int | None = None,
    ) -> None:
        self.crop_aug = RandomCrop(crop_type, crop_size)
        self.crop_type, self.crop_size = crop_type, self.crop_aug.crop_size
        self.single_category_max_area, self.ignored_category = single_category_max_area, ignored_category

    @shape_only
    def get_transform(self, image: np.ndarray, sem_seg: np.ndarray | None) -> CropTransform:
        if self.single_category_max_area >= 1:
            return self.crop_aug.get_transform(image)
        if sem_seg is None:
            raise InputError("A crop with a single_category_max_area needs a label map (sem_seg).")
        for _ in range(10):
            crop = self.crop_aug.get_transform(sem_seg)
            areas = self._areas(crop.apply_segmentation(sem_seg))
            if len(areas) > 1 and areas.max() < areas.sum() * self.single_category_max_area:
                break
        return crop

    def _areas(self, labels: np.ndarray) -> np.ndarray:
        # Label maps have long runs, which are far fewer to sort than pixels.
        flat = labels.ravel()
        ends = np.concatenate(([-1], (flat[1:] != flat[:-1]).nonzero()[0], [len(flat) - 1]))
        run_labels = flat[ends[1:]]
        values = np.unique(run_labels)
        areas = np.bincount(values.searchsorted(run_labels), ends[1:] - ends[:-1])
        return areas[values != self.ignored_category]


class MinIoURandomCrop(Augmentation):
    """The crop of SSD: one that holds the centre of a box, and overlaps every box by a drawn IoU or more.

    Args:
        min_ious: the IoU is one of these or 0. As often as each, the image is left whole.
        min_crop_size: the least fraction of each side to keep.
        mode_trials, crop_trials: how many IoUs to try, and how many crops for each, before leaving it whole.
    """

    def __init__(
        self,
        min_ious: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
        min_crop_size: float = 0.3,
        mode_trials: int = 1000,
        crop_trials: int = 50,
    ) -> None:
        self.min_ious, self.min_crop_size = tuple(min_ious), min_crop_size
        self.mode_trials, self.crop_trials = mode_trials, crop_trials

    @shape_only
    def get_transform(self, image: np.ndarray, boxes: np.ndarray | None) -> Transform:
        if boxes is None:
            return NoOpTransform()
        h, w = image.shape[:2]
        corners = np.reshape(boxes, (-1, 4)).tolist()
        modes = (1, *self.min_ious, 0)
        for _ in range(self.mode_trials):
            if (min_iou := modes[np.random.randint(len(modes))]) == 1:
                break
            for _ in range(self.crop_trials):
                crop_w = np.random.uniform(self.min_crop_size * w, w)
                crop_h = np.random.uniform(self.min_crop_size * h, h)
                if not 0.5 <= crop_h / crop_w <= 2:
                    continue
                x, y = np.random.uniform(w - crop_w, 1), np.random.uniform(h - crop_h, 1)
                window = (int(x), int(y), int(x + crop_w), int(y + crop_h))
                if min(crop_w, crop_h) >= 1 and _suits(window, corners, min_iou):
                    return CropTransform(int(x), int(y), int(crop_w), int(crop_h), w, h)
        return NoOpTransform()


def _suits(window: Sequence[int], boxes: list[list[float]], min_iou: float) -> bool:
    left, top, right, bottom = window
    for x1, y1, x2, y2 in boxes:
        common = max(min(x2, right) - max(x1, left), 0) * max(min(y2, bottom) - max(y1, top), 0)
        if common < min_iou * ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - common):
            return False
    centred = (left < (x1 + x2) / 2 < right and top < (y1 + y2) / 2 < bottom for x1, y1, x2, y2 in boxes)
    return not boxes or any(centred)
