"""Run any detector on overlapping tiles of a large image."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from toolkit.annotations.columns import Ragged
from toolkit.config import MODELS
from toolkit.modeling.samples import predict_samples
from toolkit.modeling.tiles.masks import EncodedMasks, Patch
from toolkit.modeling.tiles.merging import merge_detections
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.modeling.tta.views import map_back
from toolkit.structures import Instances
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError

Window = tuple[int, int, int, int]
Sample = Mapping[str, Any]

_NEEDED = ("pred_boxes", "scores", "pred_classes")


def tile_windows(height: int, width: int, tile: int, overlap: float) -> list[Window]:
    """The corners of tiles that cover an image, row by row. The last ones are moved back to stay whole."""
    step = tile - int(tile * overlap)

    def spans(length: int) -> list[tuple[int, int]]:
        last = max(length - tile, 0)
        starts = (min(n * step, last) for n in range(math.ceil(last / step) + 1))
        return [(start, min(start + tile, length)) for start in starts]

    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in itertools.product(spans(height), spans(width))]


@MODELS.register_module()
class TiledDetector(BaseTTAModel):
    """Takes a list of dicts whose "image" is at full size, and returns `{"instances": Instances}` for each.

    Boxes, rotated boxes, masks and keypoints are merged across seams. Results are on the CPU, and their
    `pred_masks` are `EncodedMasks`, so that memory follows the objects and not the image.

    Args:
        tile: the side of a tile, in pixels of the image.
        overlap: the share of a tile that its neighbour shows too.
        mapper: a test `DatasetMapper` that resizes each tile, and the whole image, for the model.
        whole_image: also look at all of the image, for objects larger than a tile.
        batch_size: how many tiles the model gets at once.
        iou_threshold: see `merge_detections`.
    """

    takes_lists = True

    def __init__(
        self,
        module: Any,
        tile: int,
        overlap: float = 0.2,
        *,
        mapper: Callable[[Sample], Sample] | None = None,
        whole_image: bool = True,
        batch_size: int = 4,
        iou_threshold: float = 0.5,
    ) -> None:
        super().__init__(module)
        if tile < 1 or batch_size < 1 or not 0 < overlap < 1:
            raise InputError(
                f"tile and batch_size count from 1, and overlap is between 0 and 1, not {tile}, {batch_size} "
                f"and {overlap}."
            )
        self.tile, self.overlap, self.mapper = tile, overlap, mapper
        self.whole_image, self.batch_size, self.iou_threshold = whole_image, batch_size, iou_threshold

    def _check_module(self, module: Any) -> None:
        """A plain module will do."""

    def forward(self, batch: Sequence[Sample]) -> list[dict[str, Instances]]:
        if self.module.training:
            raise InputError("TiledDetector only predicts. Call .eval() on it, or train its .module.")
        return self.test_step(batch)

    def test_step(self, data: Any) -> list[dict[str, Instances]]:
        if isinstance(data, Mapping):
            raise InputError("TiledDetector takes a list of dicts. Give its loader no collate_fn.")
        return self.merge_preds([tuple(self._predict_views(sample)) for sample in data])

    def merge_preds(self, data_samples_list: Sequence[tuple[Any, ...]]) -> list[dict[str, Instances]]:
        """Merge what `_predict_views` gave for each sample."""
        return [{"instances": self._merge(*zip(*views, strict=True))} for views in data_samples_list]

    def _predict_views(self, sample: Sample) -> Iterator[tuple[Window, Instances, list[Patch] | None]]:
        height, width = sample["image"].shape[1:]
        if sample.get("reframed") or (sample.get("height", height), sample.get("width", width)) != (
            height,
            width,
        ):
            raise InputError(
                "Tiles are cut from the image at full size. Move the resizing to TiledDetector's mapper."
            )
        tiles = tile_windows(height, width, self.tile, self.overlap)
        batches = [tiles[start : start + self.batch_size] for start in range(0, len(tiles), self.batch_size)]
        if self.whole_image and len(tiles) > 1:
            batches.append([(0, 0, width, height)])
        for windows in batches:
            views = [self._view(sample, window) for window in windows]
            for window, view, output in zip(windows, views, predict_samples(self.module, views), strict=True):
                found = output.get("instances") if isinstance(output, Mapping) else None
                if found is None or not found.get_fields().keys() >= {*_NEEDED}:
                    raise InputError(f'To be tiled, a model gives "instances" with {", ".join(_NEEDED)}.')
                sized = map_back({"instances": found}, (view["height"], view["width"]), False, None)
                yield window, *_stretched(sized["instances"], window, (height, width))

    def _view(self, sample: Sample, window: Window) -> dict[str, Any]:
        x1, y1, x2, y2 = window
        pixels = sample["image"][:, y1:y2, x1:x2]
        view = {**sample, "image": pixels}
        if self.mapper is not None:
            view |= self.mapper({"image": pixels.permute(1, 2, 0).cpu().numpy()})
        if view.get("reframed"):
            raise InputError("The mapper cropped, padded or moved a tile. Let it only resize.")
        # The model draws its masks at this size, so it is never more than the model has seen.
        view["height"], view["width"] = min(pixels.shape[1:], view["image"].shape[1:])
        return view

    def _merge(
        self, windows: Sequence[Window], found: Sequence[Instances], patches: Sequence[list[Patch] | None]
    ) -> Instances:
        # A view without objects may lack fields, or the shapes of them.
        counts = [len(each) for each in found]
        joined = Instances.cat([*itertools.compress(found, counts)] or found[:1]).to("cpu")
        frames, views = np.array(windows, np.float32), np.arange(len(found)).repeat(counts)
        corners = frames[views, :2]
        boxes = as_array(joined.pred_boxes.tensor)
        boxes = boxes + np.hstack([corners, corners if boxes.shape[1] == 4 else np.zeros((len(boxes), 3))])
        scores = as_array(joined.scores)
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise InputError("A box or a score on a tile is not finite. The model may have diverged.")
        merged = merge_detections(
            boxes, scores, joined.pred_classes.numpy(), views, frames, self.iou_threshold
        )

        leaders = torch.from_numpy(merged.parts.values[merged.parts.offsets[:-1]])
        others = {name: field for name, field in joined.get_fields().items() if name not in _NEEDED[:2]}
        objects = Instances(
            joined.image_size,
            pred_boxes=type(joined.pred_boxes)(torch.from_numpy(merged.boxes)),
            scores=torch.from_numpy(merged.scores.astype(np.float32)),
            **Instances(joined.image_size, **others)[leaders].get_fields(),
        )
        if joined.has("pred_keypoints") and len(joined):
            objects.pred_keypoints = _surest_keypoints(joined.pred_keypoints, corners, merged.parts)
        if any(of_view is not None for of_view in patches):
            every = [patch for of_view in patches for patch in of_view or ()]
            shapes = [[every[row] for row in merged.parts[number]] for number in range(len(objects))]
            objects.pred_masks = EncodedMasks.join(shapes, joined.image_size)
        return objects


def _stretched(
    found: Instances, window: Window, size: tuple[int, int]
) -> tuple[Instances, list[Patch] | None]:
    """A view's objects at the scale of the image, which has this `size`, and their masks apart from them."""
    x1, y1, x2, y2 = window
    stretch = (x2 - x1) / found.image_size[1], (y2 - y1) / found.image_size[0]
    fields = dict(found.get_fields())
    if stretch != (1, 1):
        fields["pred_boxes"] = found.pred_boxes.clone()
        fields["pred_boxes"].scale(*stretch)
        if "pred_keypoints" in fields and len(found):
            points = found.pred_keypoints.float()
            fields["pred_keypoints"] = points * points.new_tensor([*stretch, 1])
    if (masks := fields.pop("pred_masks", None)) is None:
        return Instances(size, **fields), None
    filled = masks >= 0.5 if masks.is_floating_point() else masks.bool()
    return Instances(size, **fields), [Patch.of(mask, window) for mask in filled.cpu().numpy()]


def _surest_keypoints(points: torch.Tensor, corners: np.ndarray, parts: Ragged) -> torch.Tensor:
    """Each object's keypoints from the pieces that are surest of them, moved by their views' `corners`."""
    points = points.float() + torch.from_numpy(np.pad(corners, ((0, 0), (0, 1))))[:, None]
    chosen = points[parts.values[parts.offsets[:-1]]]
    for number in np.flatnonzero(parts.lengths > 1):
        poses = points[parts[number]]
        chosen[number] = poses[poses[..., 2].argmax(0), torch.arange(poses.shape[1])]
    return chosen
