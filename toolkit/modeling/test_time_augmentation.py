"""Test-time augmentation by flips and scales, around any detector or segmenter."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from toolkit.config import MODELS
from toolkit.data.collate import pseudo_collate
from toolkit.data.transforms.mirroring import FlipIndices, checked_flip_indices
from toolkit.layers import batched_nms, batched_nms_rotated
from toolkit.modeling.base import BaseModel, predict
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.modeling.tta.box_fusion import weighted_boxes_fusion
from toolkit.modeling.tta.rcnn import GeneralizedRCNNWithTTA
from toolkit.modeling.tta.views import DatasetMapperTTA, map_back
from toolkit.structures import Instances, RotatedBoxes
from toolkit.utils.errors import InputError

__all__ = ["DatasetMapperTTA", "DetectionTTA", "GeneralizedRCNNWithTTA"]


@MODELS.register_module()
class DetectionTTA(BaseTTAModel):
    """Runs a model on each view of an image, maps the predictions back and merges them.

    Like the model, it takes a list of dicts with an `image`, and returns a dict for each. "instances" and
    "sem_seg" are merged. Class scores are averaged, and label maps give each pixel's most frequent label.
    Other outputs are the first view's. The Runner trains, saves and loads the model inside.

    Args:
        min_sizes, max_size, flip: the views, as for DatasetMapperTTA. By default, the image and its mirror.
        merge: "nms" keeps the best prediction of each object. "wbf" is weighted box fusion, which averages
            boxes, masks and keypoints by score, and takes other fields from the best prediction. Its score
            is the mean over views of each view's best score, or of 0 where a view found nothing.
        iou_threshold: boxes that overlap by more are one object. By default 0.5 for "nms", 0.55 for "wbf".
        max_detections: by default 100, or as many as the fullest view has.
        keypoint_hflip_indices: what each keypoint becomes in a mirror, or such a list for each class.
    """

    def __init__(
        self,
        module: Any,
        min_sizes: Sequence[int] = (0,),
        max_size: int = sys.maxsize,
        flip: bool = True,
        *,
        merge: str = "nms",
        iou_threshold: float | None = None,
        max_detections: int | None = None,
        keypoint_hflip_indices: FlipIndices = None,
        data_preprocessor: Any = None,
    ) -> None:
        super().__init__(module, data_preprocessor)
        if merge not in ("nms", "wbf"):
            raise InputError(f'merge is "nms" or "wbf", not {merge!r}.')
        self.takes_lists = not isinstance(self.module, BaseModel)
        self.mapper = DatasetMapperTTA(min_sizes, max_size, flip)
        self.merge, self.max_detections = merge, max_detections
        self.iou_threshold = {"nms": 0.5, "wbf": 0.55}[merge] if iou_threshold is None else iou_threshold
        self.keypoint_hflip_indices = checked_flip_indices(keypoint_hflip_indices)

    def _check_module(self, module: Any) -> None:
        """A plain module will do."""

    def forward(self, batched_inputs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        if self.module.training:
            raise InputError("DetectionTTA only predicts. Call .eval() on it, or train its .module.")
        return self.test_step(batched_inputs)

    def test_step(self, data: Any) -> list[dict[str, Any]]:
        """`data` is a list of dicts, or what `pseudo_collate` makes of one. The model gets the same form."""
        collated = isinstance(data, Mapping) and "image" in data
        samples = [_sample_of(data, row) for row in range(len(data["image"]))] if collated else data
        return self.merge_preds([self._predict_views(sample, collated) for sample in samples])

    def _predict_views(self, sample: Mapping[str, Any], collated: bool) -> Iterator[dict[str, Any]]:
        if isinstance(sample, Mapping) and sample.get("reframed"):
            raise InputError(
                "The loader cropped, padded or moved this image, so predictions on its views cannot be "
                "mapped back. For test-time augmentation, let the test mapper only resize."
            )
        for views in self.mapper.views_by_size(sample):
            size = views[0]["height"], views[0]["width"]
            # Fields are spread as keywords, so a collated batch must gain none.
            batch = (
                pseudo_collate([{key: view[key] for key in sample} for view in views]) if collated else views
            )
            outputs = predict(self.module, batch)
            if len(outputs) != len(views) or not isinstance(outputs[0], Mapping):
                raise InputError('The model must return a dict with "instances" or "sem_seg" for each image.')
            for flipped, output in zip((False, True), outputs, strict=False):
                yield map_back(output, size, flipped, self.keypoint_hflip_indices)

    def merge_preds(self, data_samples_list: Sequence[Iterable[Mapping[str, Any]]]) -> list[dict[str, Any]]:
        """Merge each sample's predictions, which are in the original image's frame.

        They come as an iterator that runs the model, so that only one size's class scores are in memory.
        """
        return [self._merge_views(iter(views)) for views in data_samples_list]

    def _merge_views(self, views: Iterator[Mapping[str, Any]]) -> dict[str, Any]:
        merged = dict(next(views))
        found, label_maps, total, count = [], [], None, 0
        for view in itertools.chain([merged], views):
            count += 1
            if "instances" in view:
                found.append(view["instances"])
            if (classes := view.get("sem_seg")) is None:
                continue
            if not classes.is_floating_point():
                label_maps.append(classes)
            elif total is None:
                total = classes.float()
            elif count == 2:
                # The first view's scores may be the model's own tensor.
                total = total + classes
            else:
                total.add_(classes)
        if found:
            merged["instances"] = self._merge_instances(found)
        if total is not None:
            merged["sem_seg"] = total.mul_(1 / count) if count > 1 else total
        elif label_maps:
            merged["sem_seg"] = _most_common(torch.stack(label_maps))
        return merged

    def _merge_instances(self, views: list[Instances]) -> Instances:
        if missing := [name for name in ("pred_boxes", "scores", "pred_classes") if not views[0].has(name)]:
            raise InputError(f"To be merged, instances need {' and '.join(missing)}.")
        limit = self.max_detections or max(100, *map(len, views))
        # Masks are far larger than the rest, so only those that are needed are ever copied.
        has_masks = views[0].has("pred_masks")
        masks = [mask for view in views for mask in view.pred_masks.unbind()] if has_masks else []
        joined = Instances.cat([_without_masks(view) for view in views] if has_masks else views)
        if self.merge == "nms":
            suppress = batched_nms_rotated if isinstance(joined.pred_boxes, RotatedBoxes) else batched_nms
            keep = suppress(joined.pred_boxes.tensor, joined.scores, joined.pred_classes, self.iou_threshold)
            merged = joined[keep := keep[:limit]]
            members = keep[:, None].tolist() if masks else []
        else:
            merged, members = self._fuse(views, joined, limit)
        if has_masks:
            merged.pred_masks = views[0].pred_masks.new_empty(len(members), *merged.image_size)
            weights = joined.scores.tolist()
            for out, rows in zip(merged.pred_masks.unbind(), members, strict=True):
                _vote([masks[row] for row in rows], [weights[row] for row in rows], out)
        return merged

    def _fuse(
        self, views: list[Instances], joined: Instances, limit: int
    ) -> tuple[Instances, list[list[int]]]:
        """The fused instances without masks, and the rows of `joined` that make up each."""
        fused = weighted_boxes_fusion(
            [view.pred_boxes.tensor for view in views],
            [view.scores for view in views],
            [view.pred_classes for view in views],
            iou_threshold=self.iou_threshold,
            conf_type="view_avg",
        )
        merged = joined[fused.leaders[:limit]]
        merged.pred_boxes, merged.scores = type(joined.pred_boxes)(fused.boxes[:limit]), fused.scores[:limit]
        members: list[list[int]] = [[] for _ in range(len(merged))]
        for row, target in enumerate(fused.fused_into.tolist()):
            if 0 <= target < limit:
                members[target].append(row)
        if joined.has("pred_keypoints"):
            is_member = fused.fused_into == torch.arange(len(merged), device=fused.leaders.device)[:, None]
            shares = (is_member * joined.scores.float().clamp(min=1e-12)).nan_to_num_()
            shares /= shares.sum(1, keepdim=True)
            points = joined.pred_keypoints
            merged.pred_keypoints = torch.tensordot(shares, points.float().nan_to_num(), 1).to(points.dtype)
        return merged, members


def _without_masks(view: Instances) -> Instances:
    return Instances(view.image_size, **{k: v for k, v in view.get_fields().items() if k != "pred_masks"})


def _sample_of(batch: Any, row: int) -> Any:
    """Undo `pseudo_collate` for one sample."""
    if isinstance(batch, Mapping):
        return {key: _sample_of(field, row) for key, field in batch.items()}
    # Dicts, and sequences of one length, are never left as a group over samples, so these are positions.
    lengths = {len(part) if isinstance(part, (list, tuple)) else None for part in batch}
    if any(isinstance(part, Mapping) for part in batch) or (len(lengths) < 2 and None not in lengths):
        return [_sample_of(part, row) for part in batch]
    return batch[row]


def _most_common(maps: Tensor) -> Tensor:
    """Each pixel's most frequent label in (V, H, W) maps. A tie goes to the earlier view."""
    agreement = torch.stack([(maps == own).sum(0, dtype=torch.int16) for own in maps], -1)
    return maps.gather(0, agreement.argmax(-1)[None])[0]


def _vote(masks: list[Tensor], weights: list[float], out: Tensor) -> None:
    """The weighted mean of probabilities, or for binary masks the pixels with at least half of the weight."""
    if len(masks) == 1 or not (total := sum(weights)) > 0:
        out.copy_(masks[0])
    elif out.is_floating_point():
        first, *others = (mask * (weight / total) for mask, weight in zip(masks, weights, strict=True))
        out.copy_(sum(others, first))
    elif total - max(weights) < (half := total / 2 * (1 - 1e-6)):
        # It outweighs all the others together, as one of two nearly always does.
        out.copy_(masks[weights.index(max(weights))])
    else:
        # Objects are mostly small, so count only in the rows that a mask reaches.
        stacked = torch.stack(masks).view(torch.uint8) if out.dtype is torch.bool else torch.stack(masks)
        rows = stacked.amax(2).amax(0).nonzero()[:, 0]
        votes = torch.tensordot(torch.tensor(weights, device=out.device), stacked[:, rows].float(), 1)
        out.zero_()
        out[rows] = (votes >= half).to(out.dtype)
