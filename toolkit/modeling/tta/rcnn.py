"""Test-time augmentation for boxes, in the steps that Detectron2 projects override."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.data.detection_utils import read_image
from toolkit.modeling.base import unwrap_model
from toolkit.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from toolkit.modeling.tta.views import DatasetMapperTTA
from toolkit.structures import Instances
from toolkit.utils.errors import InputError


class GeneralizedRCNNWithTTA(nn.Module):
    """Detects boxes on each view of an image, and merges them by NMS. `DetectionTTA` takes any model.

    Args:
        model: with a method `inference(inputs, detected_instances, do_postprocess=False)` that returns
            Instances in each view's own frame. For another, override `_batch_inference`.
        tta_mapper: from a sample to its views, by default `DatasetMapperTTA(cfg)`.
        batch_size: how many views the model gets at once.
    """

    def __init__(
        self, cfg: Any, model: Any, tta_mapper: Callable[..., Any] | None = None, batch_size: int = 3
    ) -> None:
        super().__init__()
        if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON or cfg.MODEL.LOAD_PROPOSALS:
            raise InputError(
                "This class merges only boxes. For masks, keypoints or proposals, use DetectionTTA."
            )
        self.model: Any = unwrap_model(model)
        self.cfg, self.batch_size = cfg.clone(), batch_size
        self.tta_mapper = tta_mapper or DatasetMapperTTA(cfg)

    def forward(self, batched_inputs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Each input has an `image` (C, H, W) or a `file_name`."""
        return [self._inference_one_image(self._completed(sample)) for sample in batched_inputs]

    def _completed(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        image = sample.get("image")
        if image is None:
            image = torch.tensor(
                read_image(sample["file_name"], self.cfg.INPUT.FORMAT).transpose(2, 0, 1).copy()
            )
        return {"height": image.shape[1], "width": image.shape[2], **sample, "image": image}

    def _inference_one_image(self, input: Mapping[str, Any]) -> dict[str, Any]:
        found = self._get_augmented_boxes(*self._get_augmented_inputs(input))
        return {"instances": self._merge_detections(*found, (input["height"], input["width"]))}

    def _get_augmented_inputs(self, input: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[Any]]:
        """The views, and the transforms that lead from the original image to each."""
        views = self.tta_mapper(input)
        return views, [view.pop("transforms") for view in views]

    def _batch_inference(
        self, batched_inputs: Sequence[Any], detected_instances: Sequence[Instances] | None = None
    ) -> list[Instances]:
        outputs = []
        for start in range(0, len(batched_inputs), self.batch_size):
            part = slice(start, start + self.batch_size)
            given = None if detected_instances is None else detected_instances[part]
            outputs += self.model.inference(batched_inputs[part], given, do_postprocess=False)
        return outputs

    def _get_augmented_boxes(
        self, augmented_inputs: Sequence[Any], tfms: Sequence[Any]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The boxes of all views in the original image's frame, and the score and the class of each."""
        boxes, scores, classes = [], [], []
        # Some projects' overrides leave the last views out.
        for found, transform in zip(self._batch_inference(augmented_inputs), tfms, strict=False):
            seen = found.pred_boxes.tensor
            boxes.append(seen.new_tensor(transform.inverse().apply_box(seen.numpy(force=True))))
            scores += found.scores.unbind()
            classes += found.pred_classes.unbind()
        return torch.cat(boxes), scores, classes

    def _merge_detections(
        self,
        all_boxes: Tensor,
        all_scores: Sequence[Tensor],
        all_classes: Sequence[Tensor],
        shape_hw: tuple[int, int],
    ) -> Instances:
        heads = self.cfg.MODEL.ROI_HEADS
        table = all_boxes.new_zeros(len(all_boxes), heads.NUM_CLASSES + 1)
        if len(table):
            table[range(len(table)), torch.stack(list(all_classes))] = torch.stack(list(all_scores)).to(table)
        limit = self.cfg.TEST.DETECTIONS_PER_IMAGE
        return fast_rcnn_inference_single_image(
            all_boxes, table, shape_hw, 1e-8, heads.NMS_THRESH_TEST, limit
        )[0]
