"""Detectron2's private interface of the COCO, LVIS and rotated evaluators, which projects override and call.

It passes predictions around as COCO's dicts, in `_predictions`, and scores them at the end.
"""

import io
import json
import logging
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import torch

from toolkit.annotations.formats.coco.writer import write_coco
from toolkit.data.catalog import Metadata
from toolkit.evaluation.common.instance_evaluation import PROPOSALS, InstanceEvaluator, read_proposals
from toolkit.evaluation.common.instances import fields_of, instances_to_coco_json, read_instances
from toolkit.evaluation.detection.matching import chosen_rows
from toolkit.utils import comm
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError

_ID_MAP = "thing_dataset_id_to_contiguous_id"
_HOOKS = (
    "_eval_predictions",
    "_eval_box_proposals",
    "_tasks_from_predictions",
    "_derive_coco_results",
    "_evaluate_predictions_on_coco",
    "instances_to_json",
)


class ListingEvaluator(InstanceEvaluator):
    """Lists predictions and calls the private methods, once one is overridden or `_predictions` is used.

    Until then images are matched as they arrive. A user's subclass also holds their predictions as arrays, so
    that the list can be made at any time. Our own evaluators declare `stock=True`, and hold nothing.
    """

    _logger = logging.getLogger(__name__)
    _cpu_device = torch.device("cpu")
    _first_id = 0  # of the categories, where the metadata does not number them
    _results: dict[str, Any]
    _stock: ClassVar[type]
    _hooks_of: ClassVar[attrgetter]
    _stock_hooks: ClassVar[tuple[Any, ...]]
    _stock_methods: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, stock: bool = False, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if stock:
            cls._stock = cls
            cls._stock_methods = {n: getattr(cls, n) for n in ("evaluate", *_HOOKS) if hasattr(cls, n)}
            cls._hooks_of = attrgetter(*(name for name in _HOOKS if hasattr(cls, name)))
            cls._stock_hooks = cls._hooks_of(cls)

    @cached_property
    def _held(self) -> list[tuple[Any, dict[str, Any]]]:
        """Each image's id and output."""
        return []

    @cached_property
    def _predictions(self) -> list[dict[str, Any]]:
        """For each image, its "image_id", and its "instances" as COCO's results or its "proposals"."""
        if vars(self).get("_records") and not self._held:
            raise AttributeError(
                "The predictions were matched as they arrived, and not listed. To list them in _predictions, "
                "set `evaluator._predictions = []` before the first is processed."
            )
        held, self._held = self._held, []
        return [self._entry(image_id, output) for image_id, output in held]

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
    def _do_evaluation(self) -> bool:
        return len(self.ground_truth.annotations) > 0

    @property
    def _lists(self) -> bool:
        own = vars(self)
        has_own_constructor = "ground_truth" not in own
        if "_predictions" in own or has_own_constructor or any(map(self._overrides, own.keys() & _HOOKS)):
            return True
        # This is asked for each image, so the class's hooks are compared all at once.
        return self._hooks_of(type(self)) != self._stock_hooks

    def _overrides(self, name: str) -> bool:
        stock = self._stock_methods.get(name)
        return stock is not None and getattr(getattr(self, name), "__func__", None) is not stock

    def reset(self) -> None:
        super().reset()
        self._held = []
        if self._lists:
            self._predictions = []

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        if self._lists:
            self._predictions.extend(self._entry(*pair) for pair in self._paired(inputs, outputs))
        elif type(self) is self._stock:
            super().process(inputs, outputs)
        else:
            held = [(key, self._compact(key, output)) for key, output in self._paired(inputs, outputs)]
            self._held += held
            # An `evaluate` of the subclass may yet edit the list, as to remap classes that the data lacks.
            if not self._overrides("evaluate"):
                self._match_held(held)

    def evaluate(self, img_ids: Iterable[Any] | None = None) -> dict[str, Any]:
        lists = self._lists
        if self._distributed and type(self) is not self._stock:
            # A rank without images has had no occasion to use the list.
            lists = any(comm.all_gather(lists))
        if lists:
            return self._evaluate_list(img_ids)
        if self._overrides("evaluate"):
            self._match_held(self._held)
        self._results = super().evaluate(img_ids)
        return dict(self._results)

    def _compact(self, image_id: Any, output: Mapping[str, Any]) -> dict[str, Any]:
        held: dict[str, Any] = {}
        if "instances" in output:
            held["instances"] = _compact_instances(output["instances"], image_id)
        if "proposals" in output:
            held["proposals"] = self._on_cpu(output["proposals"])
        return held

    def _match_held(self, held: Iterable[tuple[Any, dict[str, Any]]]) -> None:
        for image_id, output in held:
            super().process([{"image_id": image_id}], [output])

    def _entry(self, image_id: Any, output: Mapping[str, Any]) -> dict[str, Any]:
        entry = {"image_id": image_id}
        if "instances" in output:
            entry["instances"] = self._as_results(self._on_cpu(output["instances"]), image_id)
        if "proposals" in output:
            entry["proposals"] = self._on_cpu(output["proposals"])
        return entry

    def _on_cpu(self, instances: Any) -> Any:
        return instances.to(self._cpu_device) if hasattr(instances, "to") else instances

    def _as_results(self, instances: Any, image_id: Any) -> list[dict[str, Any]]:
        return instances_to_coco_json(instances, image_id)

    def _evaluate_list(self, img_ids: Iterable[Any] | None) -> dict[str, Any]:
        self._require_stock_rules()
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
            self._call_eval_predictions(predictions, None if img_ids is None else list(img_ids))
        return OrderedDict(self._results)

    def _call_eval_predictions(self, predictions: list[dict[str, Any]], img_ids: list[Any] | None) -> None:
        self._eval_predictions(predictions, img_ids=img_ids)

    def _tasks_from_predictions(self, predictions: Iterable[Mapping[str, Any]]) -> list[str]:
        """The tasks that COCO's results have shapes for."""
        keys = set().union(*predictions)
        found = {"bbox": True, "keypoints": "keypoints" in keys, "segm": "segmentation" in keys}
        return sorted(task for task in self.default_tasks if found[task])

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
            self._results[task] = self._score_results(results, task, img_ids)

    def _score_results(self, results: list[dict[str, Any]], task: str, img_ids: Any) -> dict[str, float]:
        raise NotImplementedError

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

    def _ids_of(self, labels: set[int]) -> dict[int, Any]:
        """The category id of each class number. A subclass may have set `_metadata` itself."""
        if type(self).category_id is not InstanceEvaluator.category_id:
            return {label: self.category_id(label) for label in labels}
        if (number_of := self._metadata.get(_ID_MAP)) is None:
            return {label: label + self._first_id for label in labels}
        ids = {number: key for key, number in number_of.items()}
        if unknown := labels - ids.keys():
            raise InputError(f"Class {min(unknown)} is predicted, but is not in the metadata's {_ID_MAP}.")
        return ids

    def _document(self) -> dict[str, Any]:
        """The ground truth as parsed COCO JSON."""
        write_coco(self.ground_truth, file := io.BytesIO())
        return json.loads(file.getvalue())

    def _require_stock_rules(self) -> None:
        if type(self).derive_results is not InstanceEvaluator.derive_results:
            raise InputError(
                f"{type(self).__name__} uses Detectron2's private methods or _predictions, so derive_results "
                "would never be called. Add your figures to _results instead."
            )


def scored_results(results: Iterable[Mapping[str, Any]], iou_type: str) -> list[dict[str, Any]]:
    """Copies of COCO's results. For masks they lose their boxes, by which they would be measured."""
    unwanted = "bbox" if iou_type == "segm" else None
    return [{key: value for key, value in result.items() if key != unwanted} for result in results]


def _compact_instances(instances: Any, image_id: Any) -> SimpleNamespace:
    """A stand-in with copies of the fields that are scored, on the CPU, and its masks encoded."""
    fields = fields_of(instances)
    names = ("scores", "pred_classes", "pred_boxes", "pred_keypoints")
    own: dict[str, Any] = {name: np.array(as_array(fields[name])) for name in names if name in fields}
    if "pred_masks" in fields:
        columns, _ = read_instances(fields, image_id, rotated=True)
        own["pred_masks"] = SimpleNamespace(rles=columns["rles"])
    size = {"image_size": instances.image_size} if hasattr(instances, "image_size") else {}
    return SimpleNamespace(get_fields=own.copy, **size)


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
