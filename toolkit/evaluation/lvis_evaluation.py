"""LVIS's federated AP."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from toolkit.evaluation.common.ground_truth import load_ground_truth
from toolkit.evaluation.common.instances import instances_to_coco_json
from toolkit.evaluation.common.listing import ListingEvaluator, scored_results
from toolkit.evaluation.detection.benchmarks import LVIS
from toolkit.evaluation.detection.files import evaluate_detections
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.evaluation.text import format_summary
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError, import_extra

__all__ = ["LVISEvaluator", "_evaluate_predictions_on_lvis", "instances_to_coco_json"]

logger = logging.getLogger(__name__)

_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf")


def _evaluate_predictions_on_lvis(
    lvis_gt: Any,
    lvis_results: Sequence[Mapping[str, Any]],
    iou_type: str,
    max_dets_per_image: int | None = None,
    class_names: Sequence[str] | None = None,
    *,
    protocol: str | Protocol = "lvis",
    img_ids: Any = None,
) -> dict[str, float]:
    """LVIS's AP figures in percent, or NaN without results. `class_names` has no effect.

    `lvis_gt` is an `lvis.LVIS`, or any ground truth that the evaluator takes. Masks count by their own areas.
    """
    if not lvis_results:
        return dict.fromkeys(_FIGURES, math.nan)
    truth, results = load_ground_truth(lvis_gt).table, scored_results(lvis_results, iou_type)
    result = evaluate_detections(
        truth, results, iou_type, protocol=protocol, image_ids=img_ids, max_dets=max_dets_per_image
    )
    logger.info("%s:\n%s", iou_type, format_summary(result.summary))
    return result.metrics()


class LVISEvaluator(ListingEvaluator, stock=True):
    """Gives `{"bbox": {"AP": ..., "APr": ..., "APc": ..., "APf": ...}, "segm": ...}` in percent.

    Args:
        output_dir: where `evaluate` writes lvis_instances_results.json.
        max_dets_per_image: the cap on all predictions in an image, 300 by default.
        fixed_ap: no cap on an image by default. Each class's best 10,000 predictions in the dataset count.

    The other arguments are `COCOEvaluator`'s.
    """

    results_file = "lvis_instances_results.json"
    default_tasks = ("bbox", "segm")
    _first_id = 1
    _protocol = LVIS

    def __init__(
        self,
        dataset_name: Any,
        tasks: Any = None,
        distributed: bool = True,
        output_dir: StrPath | None = None,
        *,
        max_dets_per_image: int | None = None,
        fixed_ap: bool = False,
        keep_predictions: bool = False,
        protocol: str | Protocol | None = None,
    ) -> None:
        if protocol and fixed_ap:
            raise InputError("fixed_ap chooses a protocol, so give only one of the two.")
        protocol = protocol or ("lvis-fixed" if fixed_ap else "lvis")
        self._max_dets_per_image = max_dets_per_image
        tasks = None if isinstance(tasks, Mapping) else tasks
        super().__init__(
            dataset_name,
            tasks,
            distributed,
            output_dir,
            keep_predictions,
            protocol,
            max_dets=max_dets_per_image,
        )
        if self._lists:
            self._require_stock_rules()
        # Ground truth that is not LVIS's shows now, and not once the model has run.
        self._scorer(self._protocol.task)

    @cached_property
    def _lvis_api(self) -> Any:
        """An object of the `lvis` package, whose `LVISEval` takes no other."""
        if not (path := self._metadata.get("json_file")):
            raise InputError("_lvis_api is read from a file. Register the dataset with its `json_file`.")
        return import_extra("lvis", "lvis").LVIS(storage.local_path(path))

    def _call_eval_predictions(self, predictions: list[dict[str, Any]], img_ids: list[Any] | None) -> None:
        """In Detectron2 it has no `img_ids`."""
        self._eval_predictions(predictions, **({} if img_ids is None else {"img_ids": img_ids}))

    def _score_results(self, results: list[dict[str, Any]], task: str, img_ids: Any) -> dict[str, float]:
        truth = vars(self).get("_lvis_api") or self.ground_truth
        return _evaluate_predictions_on_lvis(
            truth, results, task, self._max_dets_per_image, protocol=self._protocol, img_ids=img_ids
        )
