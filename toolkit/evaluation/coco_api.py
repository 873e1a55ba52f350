"""Detectron2's private interface of `COCOEvaluator`, which projects override and call.

It passes predictions around as COCO's dicts and scores them at the end, through `toolkit.pycocotools`.
"""

import inspect
import io
import json
import logging
import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from types import CodeType
from typing import Any

import numpy as np
import torch

from toolkit.annotations.formats.coco.writer import write_coco
from toolkit.data.catalog import Metadata
from toolkit.evaluation.common.instance_evaluation import (
    PRIVATE_HOOKS,
    PROPOSALS,
    InstanceEvaluator,
    read_proposals,
)
from toolkit.evaluation.common.instances import fields_of, instances_to_coco_json
from toolkit.evaluation.detection.benchmarks import COCO as COCO_RULES
from toolkit.evaluation.detection.matching import chosen_rows
from toolkit.utils import comm
from toolkit.utils.errors import InputError

_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_ID_MAP = "thing_dataset_id_to_contiguous_id"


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
    from toolkit.pycocotools.cocoeval import COCOeval

    unwanted = "bbox" if iou_type == "segm" else None
    # loadRes writes into the dicts that it is given.
    results = [{key: value for key, value in result.items() if key != unwanted} for result in coco_results]
    run = (cocoeval_fn or COCOeval)(coco_gt, coco_gt.loadRes(results), iou_type)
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


class CocoApiEvaluator(InstanceEvaluator):
    """Lists predictions in `_predictions` and calls the private methods, once anything uses them.

    That is so from the start for a subclass whose code names them, and otherwise from the first use of
    `_predictions`. Until then, images are matched as they arrive.
    """

    _logger = logging.getLogger(__name__)
    _cpu_device = torch.device("cpu")
    _use_fast_impl = True
    _always_lists = False
    _results: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = [base for base in cls.__mro__ if base not in CocoApiEvaluator.__mro__]
        cls._always_lists = any({"_predictions", *PRIVATE_HOOKS} & _names(base) for base in own)

    @classmethod
    def _calls_private_hooks(cls) -> bool:
        return not cls.rotated

    @cached_property
    def _predictions(self) -> list[dict[str, Any]]:
        """For each image, its "image_id", and its "instances" as COCO's results or its "proposals"."""
        if vars(self).get("_records"):
            raise AttributeError(
                "The predictions were matched as they arrived, and not listed. To list them in _predictions, "
                "set `evaluator._predictions = []` before the first is processed."
            )
        return []

    @cached_property
    def _metadata(self) -> Metadata:
        """The dataset's, with class names and numbers even where it states none."""
        categories, numbers = self.ground_truth.categories, sorted(self._category_ids)
        ids = [self._category_ids[number] for number in numbers]
        rows = categories.index.rows(ids).tolist()
        derived = {
            "thing_classes": [categories.names[row] for row in rows if row >= 0],
            _ID_MAP: dict(zip(ids, numbers, strict=True)),
        }
        stated = self.metadata.as_dict()
        return self.metadata if derived.keys() <= stated.keys() else Metadata(**derived | stated)

    @cached_property
    def _coco_api(self) -> Any:
        from toolkit.pycocotools.coco import COCO

        if path := self._metadata.get("json_file"):
            return COCO(path)
        write_coco(self.ground_truth, file := io.BytesIO())
        api = COCO()
        api.dataset = json.loads(file.getvalue())
        api.createIndex()
        return api

    @cached_property
    def _do_evaluation(self) -> bool:
        return len(self.ground_truth.annotations) > 0

    @cached_property
    def _max_dets_per_image(self) -> list[int]:
        return [*self.protocol("bbox").max_dets]

    @cached_property
    def _kpt_oks_sigmas(self) -> list[float]:
        return [*self.protocol("keypoints").sigmas]

    @property
    def _lists(self) -> bool:
        return "_predictions" in vars(self) or (self._always_lists and self._calls_private_hooks())

    def reset(self) -> None:
        super().reset()
        if self._lists:
            self._predictions = []

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        if not self._lists:
            return super().process(inputs, outputs)
        for image_id, output in self._paired(inputs, outputs):
            entry = {"image_id": image_id}
            if "instances" in output:
                entry["instances"] = instances_to_coco_json(output["instances"], image_id)
            if "proposals" in output:
                entry["proposals"] = output["proposals"].to(self._cpu_device)
            self._predictions.append(entry)

    def evaluate(self, img_ids: Iterable[Any] | None = None) -> dict[str, Any]:
        if not self._lists:
            self._results = super().evaluate(img_ids)
            return dict(self._results)
        self._require_coco_rules()
        ranks = comm.gather(self._predictions) if self._distributed else [self._predictions]
        if not ranks:
            return {}
        predictions = _once_each(ranks)
        if self._output_dir:
            torch.save(predictions, file := io.BytesIO())
            self._write({"instances_predictions.pth": file.getvalue()})
        self._results = OrderedDict()
        if not predictions:
            self._logger.warning("No predictions were processed, so there is nothing to score.")
        if any("proposals" in entry for entry in predictions):
            self._eval_box_proposals(predictions)
        if any("instances" in entry for entry in predictions):
            self._eval_predictions(predictions, img_ids=None if img_ids is None else list(img_ids))
        return OrderedDict(self._results)

    def _tasks_from_predictions(self, predictions: Iterable[Mapping[str, Any]]) -> list[str]:
        """The tasks that COCO's results have shapes for."""
        keys = set().union(*predictions)
        return ["bbox", *(["keypoints"] * ("keypoints" in keys)), *(["segm"] * ("segmentation" in keys))]

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        """Turn class numbers into category ids, write the results file, and fill in `_results`."""
        results = [result for entry in predictions for result in entry.get("instances", ())]
        ids = self._ids_of({result["category_id"] for result in results})
        results = [r | {"category_id": key} for r in results if (key := ids[r["category_id"]]) is not None]
        if self._output_dir:
            self._write({self.results_file: json.dumps(results).encode()})
        if not self._do_evaluation:
            self._logger.info("The ground truth has no annotations, so there is nothing to score.")
            return
        for task in sorted(self._tasks or self._tasks_from_predictions(results)):
            run = None
            if results:
                sigmas = self._kpt_oks_sigmas if task == "keypoints" else None
                options = {"img_ids": img_ids, "max_dets_per_image": self._max_dets_per_image}
                run = _evaluate_predictions_on_coco(self._coco_api, results, task, sigmas, **options)
            names = self._metadata.get("thing_classes")
            self._results[task] = self._derive_coco_results(run, task, class_names=names)

    def _eval_box_proposals(self, predictions: list[dict[str, Any]]) -> None:
        """Write the proposals, and put their recall in `_results`."""
        table, kept = self.ground_truth, {}
        for entry in predictions:
            if "proposals" in entry:
                image = self._image_row(image_id := entry["image_id"])
                kept[image] = {PROPOSALS: read_proposals(fields_of(entry["proposals"]), image, image_id)}
        if self._output_dir:
            self._write(self._files(kept))
        if self._do_evaluation:
            counts = sum(self._proposals().count(parts[PROPOSALS]) for parts in kept.values())
            self._results[PROPOSALS] = self._proposals().summarize(
                counts, chosen_rows(table, table.images, None)
            )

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

    def _ids_of(self, labels: set[int]) -> dict[int, Any]:
        """The category id of each class number. A subclass may have set `_metadata` itself."""
        if type(self).category_id is not InstanceEvaluator.category_id:
            return {label: self.category_id(label) for label in labels}
        if (number_of := self._metadata.get(_ID_MAP)) is None:
            return {label: label for label in labels}
        ids = {number: key for key, number in number_of.items()}
        if unknown := labels - ids.keys():
            raise InputError(f"Class {min(unknown)} is predicted, but is not in the metadata's {_ID_MAP}.")
        return ids

    def _require_coco_rules(self) -> None:
        # A subclass that sets Detectron2's attributes in a constructor of its own has no protocol.
        options = vars(self).get("_options", {}).keys() - {"max_dets"}
        if self.rotated or options or vars(self).get("_protocol", COCO_RULES) != COCO_RULES:
            raise InputError(
                f"{type(self).__name__} uses Detectron2's private methods, which score upright shapes by "
                "COCO's own rules. For other rules, override category_id and derive_results instead."
            )
        if type(self).derive_results is not InstanceEvaluator.derive_results:
            raise InputError(
                f"{type(self).__name__} uses Detectron2's private methods or _predictions, so derive_results "
                "would never be called. Override _derive_coco_results instead."
            )


def _names(cls: type) -> set[str]:
    """The attributes that a class defines, and those that its methods use."""
    names = set(vars(cls))
    functions = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
    codes = [function.__code__ for function in functions if inspect.isfunction(function)]
    while codes:
        code = codes.pop()
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return names


def _once_each(ranks: Sequence[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """The entries of all ranks, without images that an earlier rank has. Results are copied for editing."""
    entries: list[dict[str, Any]] = []
    for rank in ranks:
        seen = {entry.get("image_id") for entry in entries} - {None}
        entries += [dict(entry) for entry in rank if entry.get("image_id") not in seen]
    for entry in entries:
        if isinstance(entry.get("instances"), list):
            entry["instances"] = [copy(result) for result in entry["instances"]]
    return entries
