"""Run any detector on overlapping tiles of a large image."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from toolkit.config import MODELS
from toolkit.modeling.samples import predict_samples
from toolkit.modeling.tiles.masks import EncodedMasks, Patch
from toolkit.modeling.tiles.merging import merge_detections
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.modeling.tta.views import map_back
from toolkit.structures import Instances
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
                if not isinstance(output, Mapping) or not all(
                    map(output.get("instances", Instances((0, 0))).has, _NEEDED)
                ):
                    raise InputError(f'To be tiled, a model gives "instances" with {", ".join(_NEEDED)}.')
                sized = map_back(
                    {"instances": output["instances"]}, (view["height"], view["width"]), False, None
                )
                yield window, *_placed(sized["instances"].to("cpu"), window, (height, width))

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
        joined = Instances.cat([each for each in found if len(each)] or [found[0]])
        merged = merge_detections(
            joined.pred_boxes.tensor.double().numpy(),
            joined.scores.double().numpy(),
            joined.pred_classes.numpy(),
            np.repeat(np.arange(len(found)), [*map(len, found)]),
            np.array(windows),
            self.iou_threshold,
        )
        objects = joined[torch.tensor([rows[0] for rows in merged.parts], dtype=torch.int64)]
        objects.pred_boxes = type(joined.pred_boxes)(torch.from_numpy(merged.boxes).float())
        objects.scores = torch.from_numpy(merged.scores).float()
        for number, rows in enumerate(merged.parts if joined.has("pred_keypoints") else ()):
            if len(rows) > 1:
                poses = joined.pred_keypoints[rows]
                objects.pred_keypoints[number] = poses[poses[..., 2].argmax(0), torch.arange(poses.shape[1])]
        if any(of_view is not None for of_view in patches):
            every = [patch for of_view in patches for patch in of_view or ()]
            shapes = [[every[row] for row in rows] for rows in merged.parts]
            objects.pred_masks = EncodedMasks.join(shapes, joined.image_size)
        return objects


def _placed(found: Instances, window: Window, size: tuple[int, int]) -> tuple[Instances, list[Patch] | None]:
    """A view's objects in the frame of the image, which has this `size`, and their masks apart from them."""
    x1, y1, x2, y2 = window
    stretch = (x2 - x1) / found.image_size[1], (y2 - y1) / found.image_size[0]
    fields = dict(found.get_fields())
    boxes = fields["pred_boxes"] = found.pred_boxes.clone()
    boxes.scale(*stretch)
    boxes.tensor += torch.tensor([x1, y1, x1, y1] if boxes.tensor.shape[1] == 4 else [x1, y1, 0, 0, 0])
    if "pred_keypoints" in fields:
        points = fields["pred_keypoints"] = found.pred_keypoints.float().clone()
        points[..., :2] = points[..., :2] * torch.tensor(stretch) + torch.tensor([x1, y1])
    if (masks := fields.pop("pred_masks", None)) is None:
        return Instances(size, **fields), None
    filled = masks >= 0.5 if masks.is_floating_point() else masks.bool()
    return Instances(size, **fields), [Patch.of(mask, window) for mask in filled.numpy()]
