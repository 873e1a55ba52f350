"""COCO's AP for boxes, masks, boundaries and keypoints, and the recall of proposals."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.evaluation.coco_api import CocoApiEvaluator, COCOevalMaxDets, _evaluate_predictions_on_coco
from toolkit.evaluation.common.instances import instances_to_coco_json
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

__all__ = ["COCOEvaluator", "COCOevalMaxDets", "_evaluate_predictions_on_coco", "instances_to_coco_json"]

logger = logging.getLogger(__name__)


class COCOEvaluator(CocoApiEvaluator, stock=True):
    """Gives `{"bbox": {"AP": ..., "AP50": ..., "AP-person": ...}, ...}` in percent, with NaN for undefined.

    Args:
        dataset_name: a registered dataset, or the ground truth itself: a path, parsed COCO JSON, a
            pycocotools object, an annotation table or a list of records.
        tasks: any of "bbox", "segm", "keypoints" and "boundary". By default, each of the first three that
            both the model and the ground truth have. A yacs config here gives its keypoint sigmas.
        distributed: gather the records of all ranks, each of which must then call `evaluate`.
        output_dir: where `evaluate` writes coco_instances_results.json and box_proposals.pkl.
        max_dets_per_image: the cap on each class's boxes or masks in an image, 100 by default, or all caps.
        kpt_oks_sigmas: by default the metadata's `keypoint_sigmas`, or COCO's for 17 keypoints.
        keep_predictions: keep them beside the records, as the confusion matrix and TIDE need.
        use_fast_impl, allow_cached_coco: without effect. There is one implementation, and no cache.
        protocol: as for `get_protocol`. If it is not for boxes, or has a similarity, its task is the default.
        options: attributes of the protocol to change, such as `iou_thresholds` and `area_ranges`.
    """

    def __init__(
        self,
        dataset_name: Any,
        tasks: Any = None,
        distributed: bool = True,
        output_dir: StrPath | None = None,
        *,
        max_dets_per_image: int | Sequence[int] | None = None,
        use_fast_impl: bool = True,
        kpt_oks_sigmas: Sequence[float] | None = (),
        allow_cached_coco: bool = True,
        keep_predictions: bool = False,
        protocol: str | Protocol = "coco",
        **options: Any,
    ) -> None:
        cfg, tasks = (tasks, None) if isinstance(tasks, Mapping) else ({}, tasks)
        given = kpt_oks_sigmas, options.pop("sigmas", None), cfg.get("TEST", {}).get("KEYPOINT_OKS_SIGMAS")
        self._sigmas = next((sigmas for sigmas in given if sigmas is not None and len(sigmas)), None)
        self._max_dets = None if "max_dets" in options else max_dets_per_image
        super().__init__(dataset_name, tasks, distributed, output_dir, keep_predictions, protocol, **options)
        if self._lists:
            self._require_stock_rules()
        # Wrong options show now, and not once the model has run.
        self.protocol(self._protocol.task)
        if not self._tasks and "keypoints" in self._scorable:
            try:
                self._scorer("keypoints")
            except InputError as error:
                if self._keypoint_sigmas() is not None or cfg.get("MODEL", {}).get("KEYPOINT_ON"):
                    raise
                # Nothing says yet that the model predicts poses. If it does, its first output raises this.
                logger.warning("A model that predicts keypoints cannot be scored. %s", error)

    def protocol(self, task: str) -> Protocol:
        protocol = super().protocol(task)
        if task != "keypoints":
            return protocol.configured(max_dets=self._max_dets)
        sigmas, names = self._keypoint_sigmas(), self.metadata.get("keypoint_names")
        if sigmas is not None and names is not None and len(sigmas) != len(names):
            raise InputError(
                f"{self.metadata.name!r} has {len(names)} keypoint_names, but there are {len(sigmas)} sigmas."
            )
        return protocol.configured(sigmas=sigmas)

    def _keypoint_sigmas(self) -> Sequence[float] | None:
        if self._sigmas is not None:
            return self._sigmas
        return super().protocol("keypoints").sigmas or self.metadata.get("keypoint_sigmas")
