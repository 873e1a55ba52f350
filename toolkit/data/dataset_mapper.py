"""The standard way from a dataset dict to a model's input."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from toolkit.config import configurable
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.data.image_cache import read_cached, read_recent
from toolkit.data.loading.transport import snapshot
from toolkit.data.record_files import (
    Record,
    check_label_size,
    image_file_of,
    open_image,
    panoptic_annotations,
)
from toolkit.data.sample_context import draw_record
from toolkit.data.transforms.annotations import move_objects
from toolkit.data.transforms.fusion import PendingImage, Source
from toolkit.data.transforms.geometry import flatten
from toolkit.data.transforms.mirroring import FlipIndices, checked_flip_indices, keypoint_count
from toolkit.data.transforms.mixing import draws_samples
from toolkit.data.transforms.objects import VISIBLE_SHARE, Annotation, Objects, gather_boxes
from toolkit.io.images import image_name, read_label_map, reading_of
from toolkit.structures import BoxMode, Instances, Keypoints
from toolkit.utils import buffers
from toolkit.utils.errors import InputError, unknown_name

__all__ = ["DatasetMapper"]

logger = logging.getLogger(__name__)

# A smaller image that serves several mixed samples is decoded whole, since each needs another part of it.
_LEAST_REDUCED_PARTNER = 1280

_RESIZES = (T.ResizeTransform, T.NoOpTransform)

# The methods of a mapper that are handed the record or its annotations.
_RECORD_STEPS = attrgetter(
    "read_image", "read_sem_seg", "select_annotations", "_transform_annotations", "transform_annotations"
)
_INSTANCE_STEPS = ("build_instances", "filter_instances")


class DatasetMapper:
    """Read a record's image, augment it, and turn its annotations into `Instances`.

    The result is a new dict with the record's other fields, "image" as a contiguous (C, H, W) tensor, and
    "sem_seg" as int64 (H, W) if it has a label map. For training it has "instances" too. For testing with
    more than resizes it has "reframed": whether the image was cropped, padded or moved. It has "normalised"
    if another library's pipeline has taken the pixels off the scale of 0 to 255.

    To change one step, override its method in a subclass: `read_image`, `read_sem_seg`, `augment`,
    `select_annotations`, `transform_annotations`, `build_instances` or `filter_instances`.
    """

    # For subclasses that set only the attributes of Detectron2's mapper.
    use_rotated_boxes = use_panoptic = use_padding_mask = reduced_decoding = False
    min_visible_share = 0.0
    keypoint_hflip_indices: FlipIndices = None

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        augmentations: Any,
        image_format: str,
        use_instance_mask: bool = False,
        use_keypoint: bool = False,
        instance_mask_format: str = "polygon",
        keypoint_hflip_indices: FlipIndices = None,
        precomputed_proposal_topk: int | None = None,
        recompute_boxes: bool = False,
        use_rotated_boxes: bool = False,
        use_panoptic: bool = False,
        use_padding_mask: bool = False,
        min_visible_share: float = 0.0,
        reduced_decoding: bool | None = None,
    ) -> None:
        """Takes these arguments, or a yacs config and `is_train`.

        Args:
            augmentations: toolkit's, albumentations' and `torchvision.transforms.v2`'s, in any mixture.
            image_format: as in `detection_utils.read_image`.
            use_instance_mask, use_keypoint: whether instances get `gt_masks` and `gt_keypoints`.
            instance_mask_format: "polygon" or "bitmask".
            keypoint_hflip_indices: from `detection_utils.create_keypoint_hflip_indices`.
            precomputed_proposal_topk: how many of a record's proposals to keep, as "proposals".
            recompute_boxes: whether boxes are fitted to the transformed masks.
            use_rotated_boxes: whether `gt_boxes` are `RotatedBoxes`.
            use_panoptic: whether instances come from the panoptic PNG in place of the annotations.
            use_padding_mask: whether to add "padding_mask", bool (H, W) and true where the image is padding.
            min_visible_share: drop an object once crops, warps and pasting have together left less than this
                share of it: of its mask if masks are used, and else of its box.
            reduced_decoding: whether a JPEG that is resized to half its size or less is decoded at a half, a
                quarter or an eighth. Nothing moves, but values differ slightly. By default, in training.
        """
        if not 0 <= min_visible_share <= 1:
            raise InputError(f"min_visible_share is a fraction from 0 to 1, not {min_visible_share}.")
        if instance_mask_format not in utils.MASK_FORMATS:
            raise unknown_name("instance_mask_format", instance_mask_format, utils.MASK_FORMATS)
        if recompute_boxes and not use_instance_mask:
            raise InputError("recompute_boxes fits boxes to masks, so it needs use_instance_mask=True.")
        if use_rotated_boxes and (recompute_boxes or use_panoptic):
            raise InputError(
                "use_rotated_boxes excludes recompute_boxes and use_panoptic, which fit upright ones."
            )
        self.is_train = is_train
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.use_instance_mask = use_instance_mask
        self.use_keypoint = use_keypoint
        self.instance_mask_format = instance_mask_format
        self.keypoint_hflip_indices = checked_flip_indices(keypoint_hflip_indices)
        self.proposal_topk = precomputed_proposal_topk
        self.recompute_boxes = recompute_boxes
        self.use_rotated_boxes = use_rotated_boxes
        self.use_panoptic = use_panoptic
        self.use_padding_mask = use_padding_mask
        self.min_visible_share = min_visible_share
        self.reduced_decoding = is_train if reduced_decoding is None else reduced_decoding
        logger.info(
            "Augmentations for %s: %s", "training" if is_train else "inference", self.augmentations.augs
        )

    @classmethod
    def from_config(cls, cfg: Any, is_train: bool = True) -> dict[str, Any]:
        """The constructor's arguments that a yacs config stands for."""
        crop, model, datasets = cfg.INPUT.CROP, cfg.MODEL, cfg.DATASETS
        crops = [T.RandomCrop(crop.TYPE, crop.SIZE)] if is_train and crop.ENABLED else []
        arguments = {
            "is_train": is_train,
            "augmentations": [*crops, *utils.build_augmentation(cfg, is_train)],
            "image_format": cfg.INPUT.FORMAT,
            "use_instance_mask": model.MASK_ON,
            "instance_mask_format": cfg.INPUT.MASK_FORMAT,
            "use_keypoint": model.KEYPOINT_ON,
            "recompute_boxes": bool(crops) and model.MASK_ON,
        }
        if model.KEYPOINT_ON and datasets.TRAIN:
            try:
                arguments["keypoint_hflip_indices"] = utils.create_keypoint_hflip_indices(datasets.TRAIN)
            except InputError:
                if is_train and cfg.INPUT.RANDOM_FLIP != "none":
                    raise
        if model.LOAD_PROPOSALS:
            arguments["precomputed_proposal_topk"] = (
                datasets.PRECOMPUTED_PROPOSAL_TOPK_TRAIN
                if is_train
                else datasets.PRECOMPUTED_PROPOSAL_TOPK_TEST
            )
        return arguments

    def __call__(self, dataset_dict: Mapping[str, Any]) -> Record:
        """Map one record, which is left unchanged."""
        sample = self._copy_of(dataset_dict)
        try:
            self._map(sample)
        except InputError as error:
            if (name := image_name(sample.get("file_name") or "")) not in str(error):
                error.args = (f"{name}: {error}",)
            raise
        return sample

    def read_image(self, record: Record) -> np.ndarray:
        """The (H, W, C) pixels of a record: its "image", as pixels or a file's bytes, or its "file_name"."""
        if (source := image_file_of(record)) is None:
            return record["image"]
        return utils.read_image(source, self.image_format, **reading_of(record))

    def read_sem_seg(self, record: Record) -> np.ndarray | None:
        """The (H, W) labels of a record, if it has any."""
        path = record.get("sem_seg_file_name")
        return None if path is None else read_cached(read_label_map, path, **reading_of(record))

    def augment(self, aug_input: T.AugInput) -> T.Transform:
        """Transform `aug_input` in place, and return what was done."""
        return self.augmentations(aug_input)

    def select_annotations(self, record: Record) -> list[Annotation]:
        """The annotations to train on: all but crowds."""
        if self.use_panoptic:
            return panoptic_annotations(record)
        return [each for each in record.get("annotations", ()) if not each.get("iscrowd")]

    def transform_annotations(
        self, annotations: list[Annotation], transforms: T.Transform, image_shape: tuple[int, int]
    ) -> list[Annotation]:
        """The annotations in the frame of the augmented image."""
        return utils.transform_annotations(
            annotations,
            transforms,
            image_shape,
            keypoint_hflip_indices=self.keypoint_hflip_indices,
            rotated=self.use_rotated_boxes,
        )

    def build_instances(self, annotations: Any, image_shape: tuple[int, int]) -> Instances:
        """`Instances` with one entry for each of the transformed annotations. An override gets a list."""
        mask_format = "bitmask" if self.use_panoptic else self.instance_mask_format
        instances = utils.annotations_to_instances(annotations, image_shape, mask_format)
        if self.use_rotated_boxes:
            instances.gt_boxes = utils.annotations_to_instances_rotated(annotations, image_shape).gt_boxes
        if not annotations and self._wants_masks:
            instances.gt_masks = utils.gather_masks([], image_shape, mask_format)
        if self.use_keypoint:
            # Every sample has as many, whichever classes it shows.
            own = instances.gt_keypoints.tensor if instances.has("gt_keypoints") else None
            count = keypoint_count(self.keypoint_hflip_indices)
            if own is None and (count or not annotations):
                instances.gt_keypoints = Keypoints(torch.zeros(len(annotations), count, 3))
            elif own is not None and own.shape[1] < count:
                instances.gt_keypoints = Keypoints(F.pad(own, (0, 0, 0, count - own.shape[1])))
        if (self.recompute_boxes or self.use_panoptic) and instances.has("gt_masks"):
            instances.gt_boxes = instances.gt_masks.get_bounding_boxes()
            instances.gt_boxes.clip(image_shape)
        return instances

    def filter_instances(self, instances: Instances) -> Instances:
        """The instances to keep: those whose box and mask are not empty."""
        return utils.filter_empty_instances(instances)

    @cached_property
    def draws_samples(self) -> bool:
        """Whether it mixes images, for which a loader has to hold back some records of a stream."""
        return self.is_train and draws_samples(getattr(self, "augmentations", None))

    @property
    def _wants_masks(self) -> bool:
        return self.use_instance_mask or self.use_panoptic

    def _map(self, sample: Record) -> None:
        image, sem_seg = self._read(sample)
        sample.pop("sem_seg_file_name", None)
        aug_input = T.AugInput(image, sem_seg=sem_seg)
        aug_input.image_format = self.image_format
        if self.is_train:
            aug_input.keypoint_hflip_indices = self.keypoint_hflip_indices
            aug_input.find_boxes = partial(self._find_boxes, sample)
            aug_input.draw_sample = self._draw_sample
            aug_input.boxes = _boxes_of(sample)
        with aug_input.fused():
            transforms = self.augment(aug_input)
            aug_input.boxes = None
            sample["image"] = _channels_first(aug_input.pending("image"))
        height, width = sample["image"].shape[1:]
        if (labels := aug_input.sem_seg) is not None:
            wide = buffers.empty(labels.shape, np.int64)
            wide[...] = labels
            sample["sem_seg"] = torch.from_numpy(wide)
        if not self.is_train and not all(isinstance(step, _RESIZES) for step in flatten(transforms)):
            sample["reframed"] = _reframes(transforms, image.shape, (height, width))
        if aug_input.normalised:
            sample["normalised"] = True
        if self.use_padding_mask:
            sample["padding_mask"] = torch.from_numpy(T.padding_mask(transforms, image.shape))
        if self.proposal_topk is not None:
            utils.transform_proposals(sample, (height, width), transforms, proposal_topk=self.proposal_topk)
        if self.is_train and ("annotations" in sample or self.use_panoptic):
            self._transform_annotations(sample, transforms, (height, width))
        sample.pop("annotations", None)

    def _transform_annotations(self, sample: Record, transforms: T.Transform, shape: tuple[int, int]) -> None:
        """Replace "annotations" with "instances"."""
        objects = self._moved_objects(sample, transforms, shape)
        if self.min_visible_share:
            least = self.min_visible_share - 1e-6
            objects = objects.where([share is None or share >= least for share in objects.shares])
        as_bitmasks = self.use_panoptic or (self.use_instance_mask and self.instance_mask_format == "bitmask")
        may_keep_empty = self.recompute_boxes or any(map(self._overrides, _INSTANCE_STEPS))
        if not may_keep_empty or self.use_rotated_boxes or as_bitmasks:
            # Rotated boxes stay whole when they leave the image. Masks are costly to make and then drop.
            objects = objects.visible(shape)
        annotations = objects.annotations() if self._overrides("build_instances") else objects
        sample["instances"] = self.filter_instances(self.build_instances(annotations, shape))
        sample.pop("annotations", None)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(DatasetMapper, method)

    def _moved_objects(self, record: Record, transforms: T.Transform, shape: tuple[int, int]) -> Objects:
        # Copy-paste needs masks to tell what is hidden, even if the model does not.
        mixed = any(isinstance(step, T.MixTransform) and step.needs_masks for step in flatten(transforms))
        annotations, rotated = self._selected(record, keep_masks=mixed), self.use_rotated_boxes
        if self._overrides("transform_annotations"):
            objects = Objects.of(self.transform_annotations(annotations, transforms, shape), rotated)
        else:
            objects = Objects.of(annotations, rotated)
            objects = move_objects(objects, transforms, shape, self.keypoint_hflip_indices)
        if not mixed:
            return objects
        nothing = [None] * len(objects)
        masks = objects.masks if self._wants_masks else nothing
        return replace(objects, masks=masks, keypoints=objects.keypoints if self.use_keypoint else nothing)

    def _find_boxes(self, sample: Record, transforms: T.Transform, shape: tuple[int, int]) -> np.ndarray:
        record = self._copy_of({key: value for key, value in sample.items() if key != "image"})
        return self._moved_objects(record, transforms, shape).upright_boxes()

    def _selected(self, record: Record, keep_masks: bool) -> list[Annotation]:
        annotations = self.select_annotations(record)
        keep_masks = keep_masks or self._wants_masks
        for annotation in annotations:
            if not keep_masks:
                annotation.pop("segmentation", None)
            if not self.use_keypoint:
                annotation.pop("keypoints", None)
        return (
            [{**each, VISIBLE_SHARE: 1.0} for each in annotations] if self.min_visible_share else annotations
        )

    def _read(self, record: Record) -> tuple[Source, np.ndarray | None]:
        image = self._open_image(record)
        utils.check_image_size(record, image)
        sem_seg = self.read_sem_seg(record)
        if sem_seg is not None:
            check_label_size(record.get("sem_seg_file_name") or "of the record", sem_seg, record)
        return image, sem_seg

    def _open_image(self, record: Record) -> Source:
        """What `read_image` gives. A JPEG waits to be decoded, unless the user reads images another way."""
        readers = getattr(self.read_image, "__func__", None), utils.read_image
        is_standard = readers == (_READ_RECORD, _READ_IMAGE)
        if not is_standard or (source := image_file_of(record)) is None:
            return self.read_image(record)
        reading = reading_of(record)
        if self.draws_samples and not isinstance(source, bytes):
            size = reading["recorded_size"]
            if not self.reduced_decoding or (size and max(size) < _LEAST_REDUCED_PARTNER):
                name = str(source), self.image_format, size, reading["rules"].as_dict()
                return read_recent(partial(self.read_image, record), *name)
        if not self.reduced_decoding:
            return self.read_image(record)
        return open_image(source, self.image_format, **reading)

    def _draw_sample(self) -> T.Sample:
        record = self._copy_of(draw_record())
        image, sem_seg = self._read(record)
        annotations = self._selected(record, keep_masks=True)
        return T.Sample(
            image,
            annotations,
            sem_seg,
            self.keypoint_hflip_indices,
            self.use_rotated_boxes,
            self.image_format,
        )

    def _copy_of(self, record: Mapping[str, Any]) -> Record:
        """A deep copy. The annotations' values are large, and are shared unless an override may edit them."""
        copied = {
            key: value if key == "annotations" or type(value) in (str, int) else copy.deepcopy(value)
            for key, value in record.items()
        }
        if "annotations" in copied:
            overridden = _RECORD_STEPS(type(self)) != _RECORD_STEPS(DatasetMapper)
            annotations = snapshot(copied["annotations"]) if overridden else copied["annotations"]
            copied["annotations"] = list(map(dict, annotations))
        return copied


_READ_RECORD, _READ_IMAGE = DatasetMapper.read_image, utils.read_image


def _boxes_of(record: Record) -> np.ndarray:
    """For the augmentations that look at the objects."""
    annotations = [
        each for each in record.get("annotations", ()) if "bbox" in each and not each.get("iscrowd")
    ]
    return gather_boxes(annotations, BoxMode.XYXY_ABS)


def _reframes(transforms: T.Transform, before: Sequence[int], after: Sequence[int]) -> bool:
    """Whether the image was cropped, padded or moved, so that no scale leads back to the original."""
    part = np.array([[0.2, 0.3, 0.6, 0.9]])
    moved = transforms.apply_box(part * np.tile(before[1::-1], 2))
    # A transform that is followed by its pixels is exact to one pixel of the coarser image.
    is_traced = any(isinstance(step, T.MixTransform) for step in flatten(transforms))
    tolerance = 1 + max(after[0] / before[0], after[1] / before[1]) if is_traced else 0.1
    return not np.allclose(moved, part * np.tile(after[::-1], 2), rtol=0, atol=tolerance)


def _channels_first(image: PendingImage) -> torch.Tensor:
    height, width, *channels = image.shape
    planes = buffers.empty((*(channels or [1]), height, width), image.dtype)
    image.render(planes.transpose(1, 2, 0) if channels else planes[0])
    return torch.from_numpy(planes)
