"""What the COCO, LVIS, Pascal VOC and rotated evaluators share. Each adds only its protocol and its files."""

import json
import logging
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations.ids import Id
from toolkit.annotations.table import Annotations
from toolkit.evaluation.common.ground_truth import load_ground_truth
from toolkit.evaluation.common.instances import (
    coco_results,
    concatenate,
    fields_of,
    read_boxes,
    read_field,
    read_instances,
)
from toolkit.evaluation.common.per_image import PerImageEvaluator
from toolkit.evaluation.detection.benchmarks import get_protocol
from toolkit.evaluation.detection.matching import Records, Scorer, chosen_rows
from toolkit.evaluation.detection.proposals import ProposalRecall
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.text import format_summary
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError, unknown_name

logger = logging.getLogger(__name__)

PROPOSALS = "box_proposals"
_FIELD_OF = {"bbox": "scores", "segm": "pred_masks", "keypoints": "pred_keypoints", "boundary": "pred_masks"}


class InstanceEvaluator(PerImageEvaluator):
    """Matches each image's "instances" as it arrives, and keeps only the records.

    So 40 bytes a prediction travel between ranks, unless predictions are kept or written.

    Subclasses change `category_id` to remap classes, and `derive_results` to report other figures.

    Attributes:
        ground_truth: the annotation table.
        metadata: the dataset's.
        results: after `evaluate`, on the first rank, the `EvaluationResult` of each task.
    """

    results_file = "coco_instances_results.json"
    default_tasks: tuple[str, ...] = ("bbox", "segm", "keypoints")
    rotated = False

    def __init__(
        self,
        ground_truth: Any,
        tasks: Iterable[str] | None,
        distributed: bool,
        output_dir: StrPath | None,
        keep_predictions: bool,
        protocol: str | Protocol,
        **options: Any,
    ) -> None:
        super().__init__(distributed, output_dir)
        self._protocol, self._options = get_protocol(protocol), options
        main = self._protocol.configured(**options)
        self.rotated |= main.iou_type == "rotated"
        if tasks is None and (main.similarity is not None or main.task != "bbox"):
            tasks = [main.task]
        truth = load_ground_truth(ground_truth)
        self.ground_truth, self.metadata, self._category_ids = truth.table, truth.metadata, truth.category_ids
        self.dataset_name = truth.metadata.get("name")
        self._open_ended = truth.open_ended
        self.results: dict[str, EvaluationResult] = {}
        self._keep = keep_predictions or self._output_dir is not None
        self._category_rows: dict[int, int] = {}
        self._drops_classes = self._warned_of_size = False
        self._scorers: dict[str, Scorer] = {}
        self._proposal_recall: ProposalRecall | None = None
        self._tasks = None if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
        for task in self._tasks or ():
            if task not in _FIELD_OF:
                raise unknown_name("task", task, _FIELD_OF)
            self._scorer(task)
        objects = self.ground_truth.annotations
        labelled = {"bbox": True, "segm": objects.has_mask.any(), "keypoints": objects.keypoints is not None}
        self._scorable = [task for task in self.default_tasks if labelled[task] or not len(objects)]

    def protocol(self, task: str) -> Protocol:
        """How `task` is scored."""
        iou_type = "rotated" if self.rotated and task == "bbox" else task
        return self._protocol.configured(iou_type, **self._options)

    def category_id(self, label: int) -> Id | None:
        """The ground truth's id for a predicted class number, or None to leave such predictions out."""
        if label in self._category_ids:
            return self._category_ids[label]
        source, numbers = self.ground_truth.source, sorted(self._category_ids) or [0]
        remedy = "Override category_id() to remap it."
        if self._open_ended and label >= len(self._category_ids):
            # A class without objects is in no figure, unless classes are pooled or predictions are kept.
            if not (self._keep or self.protocol(self._protocol.task).class_agnostic):
                logger.warning(
                    "Class %d is predicted, but %s has no object of it or of a later one.", label, source
                )
                return None
            remedy = "Register the records as a dataset whose thing_classes lists every class."
        raise InputError(
            f"class {label} is not among the classes of {source}, which are numbered {numbers[0]} to "
            f"{numbers[-1]}. {remedy}"
        )

    def derive_results(self, result: EvaluationResult) -> dict[str, float]:
        """The figures to report for the task `result.protocol.task`."""
        return result.metrics()

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        """Take records with an "image_id", and for each a dict with "instances", "proposals" or both.

        Instances are read by their fields, on any device and in any float type: `scores`, `pred_classes`,
        `pred_boxes`, `pred_masks` (N, H, W) and `pred_keypoints` (N, K, 3), in the original image's pixels.
        Float masks are cut at 0.5. If a prediction is refused, the images before it are kept.
        """
        for image_id, output in self._paired(inputs, outputs):
            image = self._image_row(image_id)
            records: dict[str, Any] = {}
            kept: dict[str, Any] = {}
            if "instances" in output:
                self._match(output["instances"], image, image_id, records, kept)
            if "proposals" in output:
                kept[PROPOSALS] = read_proposals(fields_of(output["proposals"]), image, image_id)
                records[PROPOSALS] = self._proposals().count(kept[PROPOSALS])
            self._records[image] = records
            if self._keep:
                self._encoded[image] = image, kept

    def evaluate(self, img_ids: Iterable[Any] | None = None) -> dict[str, Any]:
        """`{task: {metric: percent}}` on the first rank, for all images or `img_ids`. `{}` elsewhere."""
        if (gathered := self._gather(self.ground_truth)) is None:
            return {}
        by_image, kept = dict(sorted(gathered[0].items())), dict(gathered[1])
        if self._output_dir is not None:
            self._write(self._files(kept))
        img_ids = None if img_ids is None else list(img_ids)
        images = chosen_rows(self.ground_truth, self.ground_truth.images, img_ids)
        if unseen := int(images.sum() - images[list(by_image)].sum()):
            logger.warning(
                "%d of the %d images of %s were never processed, so their objects count as misses. "
                "To score only some images, call evaluate(img_ids=...).",
                *(unseen, images.sum(), self.ground_truth.source),
            )

        figures, self.results = {}, {}
        seen = {task for records in by_image.values() for task in records}
        if PROPOSALS in seen:
            counts = sum(records.get(PROPOSALS, 0) for image, records in by_image.items() if images[image])
            figures[PROPOSALS] = self._proposals().summarize(counts, images)
        tasks = self._tasks or [task for task in self._scorable if task in (seen or {"bbox"})]
        for task in () if seen == {PROPOSALS} else tasks:
            merged = Records.merge([records[task] for records in by_image.values() if task in records])
            predictions = concatenate([k[task] for k in kept.values() if task in k]) if self._keep else None
            self.results[task] = EvaluationResult(self._scorer(task), merged, img_ids, predictions)
            figures[task] = self.derive_results(self.results[task])
            logger.info("%s:\n%s", task, format_summary(self.results[task].summary))
        return figures

    def result_files(self, predictions: Annotations) -> dict[str, bytes]:
        """The contents of the files that the benchmark's server takes, by name. Ids keep their JSON type."""
        images, categories = (
            self.ground_truth.images.written_ids(),
            self.ground_truth.categories.written_ids(),
        )
        image_ids = [images[row] for row in predictions.image.tolist()]
        category_ids = [categories[row] for row in predictions.category.tolist()]
        return {self.results_file: json.dumps(coco_results(predictions, image_ids, category_ids)).encode()}

    @staticmethod
    def _paired(inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Each image's id and output."""
        if len(inputs) != len(outputs):
            raise InputError(f"The model gave {len(outputs)} outputs for {len(inputs)} images.")
        for record, output in zip(inputs, outputs, strict=True):
            if "image_id" not in record:
                raise InputError('Evaluation needs an "image_id" in each record. Keep it in the mapper.')
            image_id = record["image_id"]
            if not isinstance(output, Mapping) or not ("instances" in output or "proposals" in output):
                raise InputError(f'The output for image {image_id} must be a dict with "instances".')
            yield image_id, output

    def _image_row(self, image_id: Any) -> int:
        if (image := self.ground_truth.images.index.row(image_id)) < 0:
            raise InputError(f"Image {image_id} is not in the ground truth, {self.ground_truth.source}.")
        return image

    def _scorer(self, task: str) -> Scorer:
        if task not in self._scorers:
            scorer = Scorer(self.ground_truth, self.protocol(task))
            scorer.warn_of_unmatchable()
            self._scorers[task] = scorer
        return self._scorers[task]

    def _proposals(self) -> ProposalRecall:
        if self._proposal_recall is None:
            boxes = vars(self.protocol(self._protocol.task))
            options = {name: boxes[name] for name in ("iou_thresholds", "area_ranges", "category_ids")}
            self._proposal_recall = ProposalRecall(self.ground_truth, **options)
        return self._proposal_recall

    def _match(
        self, instances: Any, image: int, image_id: Any, records: dict[str, Any], kept: dict[str, Any]
    ) -> None:
        """Add one image's `Records` and predictions under each task."""
        if not (fields := fields_of(instances)):
            records["bbox"] = Records.merge([])
            return
        tasks = self._tasks or [task for task in self._scorable if _FIELD_OF[task] in fields]
        masks_wanted = (
            self._output_dir or "segm" in tasks or "boundary" in tasks or "pred_boxes" not in fields
        )
        if "pred_masks" in fields and not masks_wanted:
            fields = {name: value for name, value in fields.items() if name != "pred_masks"}
        images = self.ground_truth.images
        size = images.heights.item(image) or -1, images.widths.item(image) or -1
        if (
            not self._warned_of_size
            and min(size) > 0
            and (own := tuple(getattr(instances, "image_size", size))) != size
        ):
            self._warned_of_size = True
            logger.warning(
                "The predictions for image %s are for the size %s, but the ground truth's is %s. "
                "They are scored as they are. Scale them to the original image with detector_postprocess.",
                *(image_id, own, size),
            )
        columns, mask_areas = read_instances(fields, image_id, size, self.rotated)
        labels = read_field(fields, "pred_classes", image_id, columns["scores"].shape).tolist()
        category = self._categories(labels, image_id)
        found = Annotations(np.array([image], np.int32).repeat(len(labels)), category, **columns)
        if self._drops_classes:
            found = found.take(category >= 0)
            mask_areas = None if mask_areas is None else mask_areas[category >= 0]
        kept["instances"] = found

        for task in tasks:
            scorer = self._scorer(task)
            if labels and _FIELD_OF[task] not in fields:
                raise InputError(f'Image {image_id}: the task "{task}" needs the field "{_FIELD_OF[task]}".')
            if task == "keypoints" and scorer.protocol.sigmas and found.keypoints is not None and len(found):
                count, wanted = len(found.keypoints[0]) // 3, len(scorer.protocol.sigmas)
                # A test split has no poses that could say how many keypoints there are.
                if count != wanted and not len(self.ground_truth.annotations):
                    continue
                if count != wanted:
                    raise InputError(
                        f"Image {image_id}: poses have {count} keypoints, but the dataset has {wanted}."
                    )
            by_mask = mask_areas is not None and _FIELD_OF[task] == "pred_masks"
            kept[task] = replace(found, areas=np.asarray(mask_areas, np.float64)) if by_mask else found
            records[task] = scorer.match(kept[task])

    def _categories(self, labels: list[int], image_id: Any) -> np.ndarray:
        """The (N,) int32 category row of each class number, or -1 to leave it out."""
        rows = self._category_rows
        while True:
            try:
                return np.fromiter(map(rows.__getitem__, labels), np.int32, len(labels))
            except KeyError as error:
                [label] = error.args
            rows[label] = self._category_row(label, f"Image {image_id}, prediction {labels.index(label)}")
            self._drops_classes |= rows[label] < 0

    def _category_row(self, label: int, where: str) -> int:
        try:
            key = self.category_id(label)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if key is None:
            return -1
        if (row := self.ground_truth.categories.index.row(key)) < 0:
            raise InputError(
                f"{where}: class {label} is category {key}, which {self.ground_truth.source} lacks."
            )
        return row

    def _files(self, kept: Mapping[int, Mapping[str, Annotations]]) -> dict[str, bytes]:
        files = {}
        proposals = {image: parts[PROPOSALS] for image, parts in kept.items() if PROPOSALS in parts}
        if proposals:
            corners = [
                np.hstack([p.boxes[:, :2], p.boxes[:, :2] + p.boxes[:, 2:]]) for p in proposals.values()
            ]
            ids = self.ground_truth.images.written_ids()
            contents = {
                "boxes": [boxes.astype(np.float32) for boxes in corners],
                "objectness_logits": [np.asarray(p.scores, np.float32) for p in proposals.values()],
                "ids": [ids[image] for image in proposals],
                "bbox_mode": 0,  # BoxMode.XYXY_ABS
            }
            files[f"{PROPOSALS}.pkl"] = pickle.dumps(contents)
        instances = [parts["instances"] for parts in kept.values() if "instances" in parts]
        return files | (self.result_files(concatenate(instances)) if instances or not proposals else {})


def read_proposals(fields: Mapping[str, Any], image: int, image_id: Any) -> Annotations:
    scores = read_field(fields, "objectness_logits", image_id, (-1,)).astype(np.float64)
    boxes = read_boxes(read_field(fields, "proposal_boxes", image_id, (len(scores), 4)))
    rows, areas = np.zeros(len(scores), np.int32), boxes[:, 2] * boxes[:, 3]
    return Annotations(rows + image, rows, boxes, areas, rows.astype(bool), scores=scores)
