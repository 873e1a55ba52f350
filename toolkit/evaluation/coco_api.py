"""What COCO adds to Detectron2's private interface of the evaluators. It scores by `toolkit.pycocotools`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from toolkit.evaluation.common.listing import ListingEvaluator, scored_results
from toolkit.evaluation.detection.benchmarks import COCO as COCO_RULES
from toolkit.pycocotools.coco import COCO
from toolkit.pycocotools.cocoeval import COCOeval
from toolkit.utils.errors import InputError

_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")


class COCOevalMaxDets(COCOeval):
    """Its headline AP is at the third of `params.maxDets`, also where an earlier one is 100."""

    _first_cap = None


def _evaluate_predictions_on_coco(
    coco_gt: Any,
    coco_results: Sequence[Mapping[str, Any]],
    iou_type: str,
    kpt_oks_sigmas: Sequence[float] | None = None,
    use_fast_impl: bool = True,
    img_ids: Iterable[Any] | None = None,
    max_dets_per_image: Sequence[int] | None = None,
    *,
    cocoeval_fn: Any = None,
) -> Any:
    """A `COCOeval`, or a `cocoeval_fn`, that has scored the results and printed its summary.

    Masks count by their own areas. `max_dets_per_image` is three caps, and does not apply to keypoints.
    """
    results = scored_results(coco_results, iou_type)
    run = (cocoeval_fn or COCOevalMaxDets)(coco_gt, coco_gt.loadRes(results), iou_type)
    if img_ids is not None:
        run.params.imgIds = list(img_ids)
    if iou_type != "keypoints" and max_dets_per_image is not None:
        run.params.maxDets = list(max_dets_per_image)
    if iou_type == "keypoints" and kpt_oks_sigmas is not None and len(kpt_oks_sigmas):
        run.params.kpt_oks_sigmas = np.array(kpt_oks_sigmas)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


class CocoApiEvaluator(ListingEvaluator):
    _use_fast_impl = True

    @cached_property
    def _coco_api(self) -> COCO:
        if path := self._metadata.get("json_file"):
            return COCO(path)
        api = COCO()
        api.dataset = self._document()
        api.createIndex()
        return api

    @cached_property
    def _max_dets_per_image(self) -> list[int]:
        return [*self.protocol("bbox").max_dets]

    @cached_property
    def _kpt_oks_sigmas(self) -> list[float]:
        return [*self.protocol("keypoints").sigmas]

    def _score_results(self, results: list[dict[str, Any]], task: str, img_ids: Any) -> dict[str, float]:
        run = self._run_cocoeval(results, task, img_ids) if results else None
        return self._derive_coco_results(run, task, class_names=self._metadata.get("thing_classes"))

    def _run_cocoeval(self, results: list[dict[str, Any]], task: str, img_ids: Any) -> Any:
        sigmas = self._kpt_oks_sigmas if task == "keypoints" else None
        options = {"img_ids": img_ids, "max_dets_per_image": self._max_dets_per_image}
        return _evaluate_predictions_on_coco(self._coco_api, results, task, sigmas, **options)

    def _derive_coco_results(
        self, coco_eval: Any, iou_type: str, class_names: Sequence[str] | None = None
    ) -> dict[str, float]:
        """The AP figures of a summarised `COCOeval` in percent, and each class's. None gives NaN."""
        names = [name for name in _FIGURES if (name, iou_type) != ("APs", "keypoints")]
        if coco_eval is None:
            return dict.fromkeys(names, math.nan)
        figures = dict(zip(names, coco_eval.stats, strict=False))
        if class_names is not None and len(class_names) > 1:
            by_class = np.moveaxis(coco_eval.eval["precision"][..., 0, -1], 2, 0)
            if len(by_class) != len(class_names):
                raise InputError(f"There are {len(class_names)} class names for {len(by_class)} categories.")
            figures |= {
                f"AP-{name}": curves.mean() for name, curves in zip(class_names, by_class, strict=True)
            }
        return {name: float(value * 100) if value >= 0 else math.nan for name, value in figures.items()}

    def _require_stock_rules(self) -> None:
        # A subclass that sets Detectron2's attributes in a constructor of its own has no protocol.
        options = vars(self).get("_options", {}).keys() - {"max_dets"}
        if options or vars(self).get("_protocol", COCO_RULES) != COCO_RULES:
            raise InputError(
                f"{type(self).__name__} uses Detectron2's private methods, which score by COCO's own rules. "
                "For other rules, override category_id and derive_results instead."
            )
        super()._require_stock_rules()
