"""Semantic segmentation scores of a model's outputs."""

import io
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from toolkit.annotations import rle
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.evaluation.common.per_image import PerImageEvaluator, predicted_classes
from toolkit.evaluation.segmentation.label_maps import TRUE, count_pairs, read_labels, warn_of_misses
from toolkit.evaluation.segmentation.sem_seg import (
    count_classes,
    settle_masks,
    summarize_classes,
    tally_pairs,
)
from toolkit.io.images import read_label_map, reading_of
from toolkit.io.pixel_rules import PixelRules
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads


def load_image_into_numpy_array(
    filename: StrPath, copy: bool = False, dtype: DTypeLike | None = None
) -> np.ndarray:
    """The (H, W) ids of a label map. The array is always a new one, whatever `copy` says."""
    return np.asarray(read_label_map(filename), dtype)


class SemSegEvaluator(PerImageEvaluator):
    """mIoU, fwIoU, mACC, pACC and each class's IoU and ACC, as `{"sem_seg": {...}}` in percent.

    An output's "sem_seg" is (C, H, W) scores or (H, W) class numbers, at the size of the ground truth.
    Predicting `ignore_label` for a labelled pixel is wrong. Ranks may keep the images in different folders.

    Args:
        dataset_name: its records have "file_name" and "sem_seg_file_name", and its metadata `stuff_classes`
            and `ignore_label`.
        distributed: whether `evaluate` gathers all ranks' images. It is then called on every rank.
        output_dir: where to write `sem_seg_predictions.json`, in COCO's stuff format, and the results as
            `sem_seg_evaluation.pth`.
        sem_seg_loading_fn: reads the ground truth, given its path and `dtype=int`.
        num_classes: if given, it must be the number of `stuff_classes`.
        ignore_label: overrides the metadata's.

    A subclass may fill or read Detectron2's `_conf_matrix` and `_predictions`. Once it has used the matrix,
    `evaluate` scores that as it stands.
    """

    _logger = logging.getLogger(__name__)
    _cpu_device = torch.device("cpu")
    _compute_boundary_iou = False

    def __init__(
        self,
        dataset_name: str,
        distributed: bool = True,
        output_dir: StrPath | None = None,
        *,
        sem_seg_loading_fn: Callable[..., np.ndarray] = load_image_into_numpy_array,
        num_classes: int | None = None,
        ignore_label: int | None = None,
    ) -> None:
        super().__init__(distributed, output_dir)
        self.dataset_name = self._dataset_name = dataset_name
        self.sem_seg_loading_fn = sem_seg_loading_fn
        records = DatasetCatalog.get(dataset_name)
        if unlabelled := [record["file_name"] for record in records if "sem_seg_file_name" not in record]:
            raise InputError(
                f'{dataset_name} has no "sem_seg_file_name" for {unlabelled[0]}, so it cannot be scored.'
            )
        self.input_file_to_gt_file = {record["file_name"]: record["sem_seg_file_name"] for record in records}
        self._keys = _portable_names(self.input_file_to_gt_file)
        metadata = MetadataCatalog.get(dataset_name)
        self._class_names = list(metadata.stuff_classes)
        self._num_classes = len(self._class_names)
        if num_classes not in (None, len(self._class_names)):
            raise InputError(
                f"{dataset_name} has {len(self._class_names)} classes, not {num_classes}. Omit num_classes."
            )
        self._ignore_label = metadata.ignore_label if ignore_label is None else ignore_label
        self._reading = {record["file_name"]: reading_of(record) for record in records}
        if sem_seg_loading_fn is load_image_into_numpy_array and records:
            truths = [*self.input_file_to_gt_file.values()]
            rules = settle_masks(
                PixelRules.of(records[0]), truths, len(self._class_names), self._ignore_label
            )
            for reading in self._reading.values():
                reading["rules"] = reading["rules"].over(PixelRules(binary_masks=rules.binary_masks))
        numbers = metadata.get("stuff_dataset_id_to_contiguous_id", {})
        self._contiguous_id_to_dataset_id = {number: id_ for id_, number in numbers.items()} or None
        self._pairs: dict[str, np.ndarray] = {}

    @cached_property
    def _conf_matrix(self) -> np.ndarray:
        """This rank's (C + 1, C + 1) pixels, by predicted and true class. The last is `ignore_label`."""
        matrix = np.zeros((self._num_classes + 1,) * 2, np.int64)
        for pairs in self._pairs.values():
            self._add_pairs(matrix, pairs)
        return matrix

    @cached_property
    def _predictions(self) -> list[dict[str, Any]]:
        """This rank's results for the file. Without an `output_dir`, only those that a subclass adds."""
        encoded, self._encoded = self._encoded, {}
        return [one for image in encoded.values() for one in image]

    def reset(self) -> None:
        super().reset()
        self._pairs = {}
        for name in ("_conf_matrix", "_predictions"):
            vars(self).pop(name, None)

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            file_name = sample["file_name"]
            classes = predicted_classes(output["sem_seg"], file_name)
            (truth, path), key = self._read_truth(file_name), self._keys[file_name]
            pairs = self._pairs[key] = count_pairs(truth, classes, path)
            self._records[key] = tally_pairs(pairs, self._num_classes, self._ignore_label, path)
            if "_conf_matrix" in vars(self):
                self._add_pairs(self._conf_matrix, pairs)
            if self._output_dir and "_predictions" in vars(self):
                self._predictions += self.encode_json_sem_seg(classes, file_name)
            elif self._output_dir:
                self._encoded[key] = self.encode_json_sem_seg(classes, file_name)

    def evaluate(self, file_names: Iterable[str] | None = None) -> dict[str, Any] | None:
        """Score all images, or those of `file_names`. One that was never processed counts as missed."""
        by_matrix = any(self._of_all_ranks("_conf_matrix" in vars(self)))
        if by_matrix and file_names is not None:
            raise InputError("_conf_matrix has been used, and it holds all images. Omit file_names.")
        matrices = self._of_all_ranks(self._conf_matrix) if by_matrix else []
        listed = vars(self).get("_predictions", [])
        lists = comm.gather(listed) if self._distributed else [listed]
        if (gathered := self._gather()) is None:
            return None
        records, encoded = gathered
        counts = map(_counts_in, matrices) if by_matrix else self._counts_of(records, file_names)
        results = summarize_classes(counts, self._class_names)
        if self._output_dir:
            torch.save(results, saved := io.BytesIO())
            predictions = json.dumps([one for part in (*lists, *encoded) for one in part]).encode()
            self._write({"sem_seg_predictions.json": predictions, "sem_seg_evaluation.pth": saved.getvalue()})
        return {"sem_seg": results}

    def encode_json_sem_seg(self, sem_seg: np.ndarray, input_file_name: StrPath) -> list[dict[str, Any]]:
        """COCO stuff results for (H, W) class numbers: an RLE for each class, under its id in the dataset."""
        name, ids = os.fspath(input_file_name), self._contiguous_id_to_dataset_id or {}
        return [
            {
                "file_name": name,
                "category_id": ids.get(n, n),
                "segmentation": rle.encode(sem_seg == n),
            }
            for n in count_pairs(sem_seg, sem_seg, name)[:, 0].tolist()
            if 0 <= n < len(self._class_names)
        ]

    def _of_all_ranks(self, value: Any) -> list[Any]:
        return comm.all_gather(value) if self._distributed else [value]

    def _add_pairs(self, matrix: np.ndarray, pairs: np.ndarray) -> None:
        labels = pairs[:, :2]
        true, predicted = np.where((labels == self._ignore_label) | (labels < 0), -1, labels).T
        np.add.at(matrix, (predicted.clip(max=self._num_classes), true), pairs[:, 2])

    def _counts_of(
        self, records: dict[str, np.ndarray], file_names: Iterable[str] | None
    ) -> list[np.ndarray]:
        own_names = {key: name for name, key in self._keys.items()}
        if unknown := records.keys() - own_names.keys():
            raise InputError(
                f"Another rank has {min(unknown)} in {self.dataset_name}, and the first has not. "
                "Give all ranks the same images, under the same names."
            )
        counts = {own_names[key]: record for key, record in records.items()}
        wanted = dict.fromkeys(self.input_file_to_gt_file if file_names is None else file_names)
        missing = [name for name in wanted if name not in counts]
        warn_of_misses(missing, len(wanted))
        counts |= zip(missing, map_in_threads(self._count_missed, missing), strict=True)
        return [counts[name] for name in wanted]

    def _count_missed(self, file_name: str) -> np.ndarray:
        truth, path = self._read_truth(file_name)
        return count_classes(truth, None, self._num_classes, self._ignore_label, path)

    def _read_truth(self, file_name: str) -> tuple[np.ndarray, str]:
        """An image's true labels, and the path of their file."""
        if file_name not in self.input_file_to_gt_file:
            raise InputError(f"{file_name} is not an image of {self.dataset_name}. Check the dataset's name.")
        path = self.input_file_to_gt_file[file_name]
        # Widening to int, which other loaders are asked for, would take longer than all the rest.
        if self.sem_seg_loading_fn is load_image_into_numpy_array:
            return read_labels(path, TRUE, **self._reading.get(file_name, {})), path
        return np.asarray(self.sem_seg_loading_fn(path, dtype=int)), path


def _counts_in(matrix: np.ndarray) -> np.ndarray:
    """`count_classes` of a `_conf_matrix`, whose last row and column are not scored."""
    scored = matrix[:-1, :-1]
    return np.column_stack([scored.diagonal(), scored.sum(0), scored.sum(1)]).astype(np.int64)


def _portable_names(paths: Iterable[StrPath]) -> dict[Any, str]:
    """The shortest endings that tell `paths` apart. They hold wherever a machine keeps the dataset."""
    parts = {path: os.fspath(path).split(os.sep) for path in paths}
    endings: dict[Any, str] = {}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        endings = {path: os.sep.join(own[-depth:]) for path, own in parts.items()}
        if len(set(endings.values())) == len(endings):
            break
    return endings
