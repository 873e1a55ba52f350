"""COCO's figures with the interface of torchmetrics' `MeanAveragePrecision`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from toolkit.annotations.table import Annotations
from toolkit.evaluation.common.instances import concatenate
from toolkit.evaluation.detection import IOU_TYPES
from toolkit.evaluation.detection.benchmarks import COCO
from toolkit.evaluation.detection.protocol import COCO_SIGMAS, UNCAPPED, Protocol
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.streaming.batches import BOX_FORMATS, Dicts, read_batch
from toolkit.evaluation.streaming.coco_files import Items, as_inputs, write_files
from toolkit.evaluation.streaming.merging import Matched, match, merge
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.errors import InputError

if not TYPE_CHECKING and find_spec("torchmetrics"):
    # Its collections and wrappers take only its own subclasses.
    from torchmetrics import Metric
else:
    from torch.nn import Module as Metric

# The matches of one update, by IoU type and by whether the classes are pooled.
_Step = dict[tuple[str, bool], Matched]


class MeanAveragePrecision(Metric):
    """Average precision and recall of batches, as fractions, with -1 for undefined.

    It is a module without parameters or saved state, and a `torchmetrics.Metric` where that is installed.

    Args:
        box_format: "xyxy", "xywh" or "cxcywh". Rotated boxes are always centre x, centre y, width, height
            and degrees counter-clockwise.
        iou_type: "bbox", "segm", "keypoints", "boundary" or "rotated", or several. Each then prefixes its
            keys, as in "segm_map".
        iou_thresholds, rec_thresholds, max_detection_thresholds: COCO's by default.
        class_metrics: fill "map_per_class" and "mar_100_per_class", in the order of "classes".
        extended_summary: add pycocotools' "precision", "recall" and "scores", and for upright boxes and
            masks its "ious". This keeps the predictions.
        average: "macro" over classes, or "micro" with all classes as one.
        sigmas: one for each keypoint. COCO's are for 17.
        class_names: the name of each label, for diagnostics.
        keep_predictions: keep them and all masks, as the confusion matrix, TIDE and the report need.
        sync_on_compute: merge the ranks of `process_group`, each of which must then call `compute`.
        dist_sync_on_step: do so for the batch's own figures, which calling the metric returns.
        distributed_available_fn: says whether there are ranks to merge.
        backend, compute_on_cpu, compute_with_cache, dist_sync_fn: without effect. One engine keeps its
            records on the CPU, and they travel through torch.distributed.
        options: the protocol's `area_ranges` and `dilation_ratio`.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str = "pycocotools",
        *,
        sigmas: Sequence[float] | None = None,
        class_names: Sequence[str] | Mapping[int, str] = (),
        keep_predictions: bool = False,
        sync_on_compute: bool = True,
        dist_sync_on_step: bool = False,
        process_group: Any = None,
        distributed_available_fn: Callable[[], bool] | None = None,
        compute_on_cpu: bool = False,
        compute_with_cache: bool = True,
        dist_sync_fn: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if box_format not in BOX_FORMATS:
            raise InputError(f"box_format must be one of {BOX_FORMATS}, not {box_format!r}.")
        if average not in ("macro", "micro"):
            raise InputError(f'average must be "macro" or "micro", not {average!r}.')
        if stray := sorted(options.keys() - {"area_ranges", "dilation_ratio"}):
            raise InputError(f"MeanAveragePrecision has no argument {stray[0]}.")
        self.iou_type = _iou_types(iou_type)
        lists = {
            "iou_thresholds": iou_thresholds,
            "recall_thresholds": rec_thresholds,
            "max_dets": max_detection_thresholds,
            "sigmas": sigmas,
        }
        options |= {name: values for name, values in lists.items() if values is not None and np.size(values)}
        options.setdefault("sigmas", COCO_SIGMAS)
        self.protocols: dict[str, Protocol] = {
            kind: COCO.configured(kind, **options) for kind in self.iou_type
        }
        self._uncapped = {kind: replace(p, max_dets=(UNCAPPED,)) for kind, p in self.protocols.items()}
        first = self.protocols[self.iou_type[0]]
        self.iou_thresholds, self.rec_thresholds = [*first.iou_thresholds], [*first.recall_thresholds]
        self.max_detection_thresholds = [*first.max_dets]
        self.box_format, self.average = box_format, average
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self.class_names = dict(class_names if isinstance(class_names, Mapping) else enumerate(class_names))
        self.keep_predictions = keep_predictions
        self.sync_on_compute, self.dist_sync_on_step = sync_on_compute, dist_sync_on_step
        self.process_group, self.distributed_available_fn = process_group, distributed_available_fn
        # A rank that answered from a cache would leave the others waiting.
        self.compute_with_cache = False
        self._steps: list[tuple[np.ndarray, _Step]] = []

    def update(self, preds: Dicts, target: Dicts) -> None:
        """Match a batch. Each list has a dict of tensors for each image, on any device.

        Both have "labels" (N,), and what `iou_type` needs of "boxes" (N, 4) or (N, 5), "masks" (N, H, W) and
        "keypoints" (N, K, 3). Float masks are cut at 0.5. Predictions have "scores" (N,). Targets may have
        "iscrowd" and "area" (N,), an "image_id" and a "file_name". A batch that is refused changes nothing.

        Equal scores are ranked by "image_id", or else in order of arrival. The report looks for each
        "file_name" in its folder `images`.
        """
        batch = read_batch(preds, target, self.protocols.values(), self.box_format)
        poolings = {self.average == "micro", self.average == "micro" and not self.class_metrics}
        keep = self.keep_predictions or self.extended_summary
        step = {
            (kind, pooled): match(batch, self._uncapped[kind], pooled=pooled, keep=keep)
            for kind, pooled in product(self.iou_type, poolings)
        }
        self._steps.append((batch.labels, step))

    def forward(self, preds: Dicts, target: Dicts) -> dict[str, Any]:
        """`update`, and the figures of this batch alone. `update` by itself is much faster."""
        self.update(preds, target)
        return self._figures(self._gather(self._steps[-1:], self.dist_sync_on_step))

    def compute(self) -> dict[str, Any]:
        """The figures "map", "map_50", "map_small", "mar_100" and so on, as CPU tensors, on every rank."""
        return self._figures(self._gather(self._steps, self.sync_on_compute))

    def reset(self) -> None:
        """Forget all batches."""
        if hasattr(Metric, "reset"):
            Metric.reset(self)
        self._steps = []

    def merge_state(self, incoming_state: "MeanAveragePrecision") -> None:
        """Add the batches of another metric that has the same arguments."""
        same = ("protocols", "average", "class_metrics")
        if any(getattr(incoming_state, name, None) != getattr(self, name) for name in same):
            raise InputError("Only a MeanAveragePrecision with the same arguments can be merged.")
        self._steps += incoming_state._steps

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """torchmetrics' plot of one or more results of `compute`. It needs torchmetrics and matplotlib."""
        from torchmetrics.utilities.plot import plot_single_or_multi_val

        val = self.compute() if val is None else val
        return plot_single_or_multi_val(val, ax, True, lower_bound=0, upper_bound=1, name=type(self).__name__)

    def result(self, iou_type: str | None = None) -> EvaluationResult:
        """For diagnostics and `write_report`, by default of the first IoU type. It merges like `compute`."""
        kind = iou_type or self.iou_type[0]
        if kind not in self.protocols:
            raise InputError(f"This metric scores {self.iou_type}, and not {kind!r}.")
        return self._merge(self._gather(self._steps, self.sync_on_compute), kind, self.average == "micro")

    def tm_to_coco(self, name: StrPath = "tm_map_input") -> None:
        """Write all inputs as `name`_preds.json and `name`_target.json. It needs `keep_predictions`.

        It merges like `compute`, and the first rank writes.
        """
        if not (self.keep_predictions or self.extended_summary):
            raise InputError("This metric keeps no predictions to write. Make it with keep_predictions=True.")
        if self.average == "micro" and not self.class_metrics:
            raise InputError('With average="micro", labels are kept only with class_metrics=True. Set that.')
        ranks = self._gather(self._steps, self.sync_on_compute)
        result = self._merge(ranks, self.iou_type[0], False)
        if len(ranks) == 1 or torch.distributed.get_rank(self.process_group) == 0:
            write_files(name, result.ground_truth, result.predictions or concatenate([]))

    @staticmethod
    def coco_to_tm(
        coco_preds: StrPath,
        coco_target: StrPath,
        iou_type: str | Sequence[str] = "bbox",
        backend: str = "pycocotools",
    ) -> tuple[Items, Items]:
        """The `preds` and `target` of `update` from two files, for a metric with `box_format="xywh"`.

        Every image has a dict in both lists, in order of id, even one without objects, which torchmetrics
        drops. Labels are the category ids.
        """
        from toolkit.pycocotools import coco

        protocols, truth = [COCO.configured(kind) for kind in _iou_types(iou_type)], coco.COCO(coco_target)
        results = truth.loadRes(coco_preds).dataset["annotations"]
        return as_inputs(results, truth.dataset, (str(coco_preds), str(coco_target)), protocols)

    def _gather(self, steps: list[Any], wanted: bool) -> list[list[Any]]:
        available = self.distributed_available_fn is None or self.distributed_available_fn()
        return comm.all_gather(steps, self.process_group) if wanted and available else [steps]

    def _merge(self, ranks: list[list[Any]], kind: str, pooled: bool) -> EvaluationResult:
        parts = [[step[kind, pooled] for _, step in rank] for rank in ranks]
        return merge(parts, self.protocols[kind], {0: "all"} if pooled else self.class_names)

    def _figures(self, ranks: list[list[Any]]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        pooled = self.average == "micro"
        for kind, protocol in self.protocols.items():
            result = self._merge(ranks, kind, pooled)
            own = {name: _tensor(value) for name, value in _means(result).items()}
            if self.extended_summary:
                own |= _extended(result)
            if self.class_metrics and pooled:
                result = self._merge(ranks, kind, False)
            for figure, name in (("AP", "map"), ("AR", f"mar_{protocol.max_dets[-1]}")):
                means = np.nan_to_num(result.class_means(figure), nan=-1) if self.class_metrics else -1
                own[f"{name}_per_class"] = _tensor(means)
            prefix = f"{kind}_" if len(self.protocols) > 1 else ""
            figures |= {prefix + name: value for name, value in own.items()}
        seen = np.concatenate([np.empty(0, np.int64), *(labels for rank in ranks for labels, _ in rank)])
        return figures | {"classes": _tensor(np.unique(seen), torch.int32)}


def _iou_types(iou_type: str | Sequence[str]) -> tuple[str, ...]:
    kinds = (iou_type,) if isinstance(iou_type, str) else tuple(iou_type)
    if not kinds or {*kinds} - {*IOU_TYPES}:
        raise InputError(f"iou_type must be one or more of {IOU_TYPES}, not {iou_type!r}.")
    return kinds


def _tensor(values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """As in torchmetrics, a single value has no axes."""
    tensor = torch.tensor(values, dtype=dtype, device="cpu")
    return tensor.squeeze() if tensor.numel() == 1 else tensor


def _means(result: EvaluationResult) -> dict[str, float]:
    areas = [*enumerate(result.protocol.area_ranges)][1:]
    return {
        "map": result.mean("AP"),
        "map_50": result.mean("AP", iou=0.5),
        "map_75": result.mean("AP", iou=0.75),
        **{f"map_{name}": result.mean("AP", area=index) for index, name in areas},
        **{f"mar_{cap}": result.mean("AR", cap=index) for index, cap in enumerate(result.protocol.max_dets)},
        **{f"mar_{name}": result.mean("AR", area=index) for index, name in areas},
    }


def _extended(result: EvaluationResult) -> dict[str, Any]:
    arrays = {
        name: _tensor(getattr(result, name), torch.float64) for name in ("precision", "recall", "scores")
    }
    if result.predictions is None or result.protocol.iou_type not in ("bbox", "segm"):
        return arrays
    return {"ious": _ious(result, result.predictions), **arrays}


def _ious(result: EvaluationResult, found: Annotations) -> dict[tuple[int, int], Any]:
    """By image number and label, (predictions best first, objects) overlaps, or `[]` without either."""
    from toolkit.pycocotools.mask import iou

    table = result.ground_truth
    objects, labels = table.annotations, table.categories.ids.tolist()

    def grouped(part: Annotations, rows: np.ndarray) -> dict[tuple[int, int], list[int]]:
        groups = defaultdict(list)
        for row, image, category in np.column_stack([rows, part.image[rows], part.category[rows]]).tolist():
            groups[image, labels[category]].append(row)
        return groups

    def shapes(part: Annotations, rows: list[int]) -> Any:
        return [*map(part.segmentation, rows)] if result.protocol.compares_masks else part.boxes[rows]

    ious: dict[tuple[int, int], Any] = {key: [] for key in product(range(len(table.images)), labels)}
    ranked = grouped(found, result.ranking.values)
    for key, rows in grouped(objects, np.arange(len(objects))).items():
        if key in ranked:
            ious[key] = _tensor(iou(shapes(found, ranked[key]), shapes(objects, rows), objects.iscrowd[rows]))
    return ious
