"""Draw the frames of a video so that an object keeps its colour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from toolkit.layers import pairwise_iou, pairwise_iou_rotated
from toolkit.utils.arrays import as_array
from toolkit.visualization.canvas import VisImage
from toolkit.visualization.inputs import RGB, palette_color
from toolkit.visualization.masks import GenericMask
from toolkit.visualization.visualizer import ColorMode, Visualizer

_SAME_OBJECT_IOU = 0.5
_FRAMES_REMEMBERED = 8


@dataclass
class _DetectedInstance:
    """An object of one frame. It is remembered until it has been unseen for more than `ttl` frames."""

    label: int
    bbox: Any
    mask_rle: Any = None
    color: RGB | None = None
    ttl: int = _FRAMES_REMEMBERED

    def box(self) -> Any:
        return GenericMask(self.mask_rle, *self.mask_rle["size"]).bbox() if self.bbox is None else self.bbox


class VideoVisualizer:
    """Draws consecutive (H, W, 3) RGB frames.

    An object takes the colour of its `ID` field. Without one, it takes the colour of the recent object of
    its class that it overlaps most.
    """

    def __init__(self, metadata: Any, instance_mode: ColorMode = ColorMode.IMAGE) -> None:
        self.metadata = metadata
        self._instance_mode = instance_mode
        self._tracks: list[_DetectedInstance] = []
        self._new_colors = map(palette_color, count())

    def draw_instance_predictions(self, frame: Any, predictions: Any) -> VisImage:
        """Draw an Instances, as `Visualizer.draw_instance_predictions` does."""
        visualizer = Visualizer(frame, self.metadata, instance_mode=self._instance_mode)
        fields = predictions.get_fields()
        if self._instance_mode == ColorMode.SEGMENTATION:
            return visualizer.draw_instance_predictions(predictions, jittering=False)
        colors = None
        if "ID" in fields:
            colors = self._assign_colors_by_id(predictions)
        elif "pred_boxes" in fields or "pred_masks" in fields:
            masks = [] if "pred_boxes" in fields else visualizer._convert_masks(fields["pred_masks"])
            boxes = as_array(fields.get("pred_boxes", [mask.bbox() for mask in masks if mask]))
            colors = self._follow(as_array(fields.get("pred_classes", [0] * len(boxes))).tolist(), boxes)
        visualizer._draw_predictions(fields, colors)
        return visualizer.output

    def draw_sem_seg(self, frame: Any, sem_seg: Any, area_threshold: float | None = None) -> VisImage:
        """Draw an (H, W) map of class numbers."""
        return Visualizer(frame, self.metadata).draw_sem_seg(sem_seg, area_threshold)

    def draw_panoptic_seg_predictions(
        self,
        frame: Any,
        panoptic_seg: Any,
        segments_info: Sequence[Mapping[str, Any]] | None,
        area_threshold: float | None = None,
        alpha: float = 0.5,
    ) -> VisImage:
        """Draw an (H, W) map of segment ids, as `Visualizer.draw_panoptic_seg` does."""
        visualizer = Visualizer(frame, self.metadata, instance_mode=self._instance_mode)
        classes, labels, masks = visualizer._draw_panoptic_stuff(
            panoptic_seg, segments_info, area_threshold, alpha
        )
        colors = self._follow(classes, np.array([GenericMask(mask, *mask.shape).bbox() for mask in masks]))
        return visualizer.overlay_instances(masks=masks, labels=labels, assigned_colors=colors, alpha=alpha)

    def _follow(self, classes: list[int], boxes: np.ndarray) -> list[RGB]:
        return self._assign_colors(list(map(_DetectedInstance, classes, boxes.copy())))

    def _assign_colors_by_id(self, instances: Any) -> list[RGB]:
        return [palette_color(int(identity)) for identity in instances.ID]

    def _assign_colors(self, instances: list[_DetectedInstance]) -> list[RGB]:
        """Each object's colour. The pairs of a track and an object that overlap most are joined first."""
        unseen = dict(enumerate(self._tracks))
        if self._tracks and instances:
            known, boxes = (
                torch.tensor(np.array([each.box() for each in group])).float()
                for group in (self._tracks, instances)
            )
            iou = (pairwise_iou_rotated if boxes.shape[1] == 5 else pairwise_iou)(known, boxes).numpy()
            iou *= np.equal.outer([each.label for each in self._tracks], [each.label for each in instances])
            pairs = np.argwhere(iou >= _SAME_OBJECT_IOU).tolist()
            for old, new in sorted(pairs, key=lambda pair: -iou[pair[0], pair[1]]):
                if old in unseen and instances[new].color is None:
                    instances[new].color = unseen.pop(old).color
        colors = []
        for instance in instances:
            if instance.color is None:
                instance.color = next(self._new_colors)
            colors.append(instance.color)
        for track in unseen.values():
            track.ttl -= 1
        self._tracks = [track for track in unseen.values() if track.ttl >= 0] + instances
        return colors
