"""From dataset names to the records that a loader serves."""

import itertools
import logging
import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import ChainDataset, ConcatDataset, Dataset, IterableDataset

from toolkit.annotations.frames import settle_frame_of_records
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
from toolkit.data.detection_utils import check_metadata_consistency
from toolkit.data.records import statistics
from toolkit.data.records.record_list import Record, RecordList
from toolkit.io.array_pickles import ArrayUnpickler
from toolkit.io.images import are_binary_masks
from toolkit.io.storage import StrPath, open_binary
from toolkit.structures import BoxMode
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


def _select(records: Sequence[Record], kept: np.ndarray, reason: str) -> Any:
    left = np.count_nonzero(kept)
    logger.info("Removed %d images with %s. %d images left.", len(records) - left, reason, left)
    if isinstance(records, RecordList):
        return records.take(kept)
    return list(itertools.compress(records, kept))


def filter_images_with_only_crowd_annotations(dataset_dicts: Sequence[Record]) -> Any:
    """The records that have an annotation that is not a crowd. Logs how many others there were."""
    return _select(dataset_dicts, statistics.have_objects(dataset_dicts), "no usable annotations")


def filter_images_with_few_keypoints(dataset_dicts: Sequence[Record], min_keypoints_per_image: int) -> Any:
    """The records with at least that many labelled keypoints. Logs how many others there were."""
    kept = statistics.keypoint_counts(dataset_dicts) >= min_keypoints_per_image
    return _select(dataset_dicts, kept, f"fewer than {min_keypoints_per_image} keypoints")


class _ProposalUnpickler(ArrayUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        return BoxMode if name == "BoxMode" else super().find_class(module, name)


def _read_proposals(path: str) -> tuple[dict[str, tuple[Any, Any]], BoxMode]:
    try:
        with open_binary(path) as file, collector_paused():
            content = _ProposalUnpickler(file, encoding="latin1").load()
        ids = content["indexes" if "indexes" in content else "ids"]
        logits = content["scores" if "scores" in content else "objectness_logits"]
        by_id = dict(zip(map(str, ids), zip(content["boxes"], logits, strict=True), strict=True))
        return by_id, BoxMode(content.get("bbox_mode", BoxMode.XYXY_ABS))
    except (OSError, EOFError, pickle.UnpicklingError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as proposals ({type(error).__name__}: {error}). It must be a pickled "
            'dict with the lists "ids", "boxes" and "objectness_logits", with an entry for each image.'
        ) from error


def load_proposals_into_dataset(dataset_dicts: Any, proposal_file: StrPath) -> Any:
    """Add "proposal_boxes", "proposal_objectness_logits" and "proposal_bbox_mode" to each record, best first.

    `proposal_file` is a pickled dict of "ids", "boxes" ((N, 4) arrays) and "objectness_logits" ((N,) arrays),
    with an entry for each image, and optionally "bbox_mode" (by default XYXY_ABS).
    """
    by_id, mode = _read_proposals(os.fspath(proposal_file))
    for record in dataset_dicts:
        if (found := by_id.get(str(record["image_id"]))) is None:
            raise InputError(
                f"{proposal_file} has no proposals for image {record['image_id']}. "
                "Use the file that was made for this dataset."
            )
        boxes, logits = np.asarray(found[0]), np.asarray(found[1])
        order = (-logits).argsort(kind="stable")
        record["proposal_boxes"] = boxes.take(order, 0)
        record["proposal_objectness_logits"] = logits[order]
        record["proposal_bbox_mode"] = mode
    return dataset_dicts


def print_instances_class_histogram(dataset_dicts: Sequence[Record], class_names: Sequence[str]) -> None:
    """Log how many objects each class has, crowds aside. A "category_id" that is no class is an error."""
    counted = statistics.class_counts(dataset_dicts)
    if not all(0 <= number < len(class_names) for number in counted):
        owners, classes = statistics.objects(dataset_dicts, crowds=False)
        wrong = np.flatnonzero((classes < 0) | (classes >= len(class_names)))
        record = dataset_dicts[int(owners[wrong[0]])]
        raise InputError(
            f"{record.get('file_name', record.get('image_id'))} has an object with category_id "
            f"{classes[wrong[0]]}, but there are {len(class_names)} classes. "
            f"Number them from 0 to {len(class_names) - 1}, in the order of `thing_classes`."
        )
    if not logger.isEnabledFor(logging.INFO):
        return
    counts = [counted[number] for number in range(len(class_names))]
    rows = zip([*class_names, "total"], [*counts, sum(counts)], strict=True)
    cells = [f"{name!s:<20.20} {count:>8}" for name, count in rows]
    table = "\n".join(" | ".join(cells[first : first + 3]) for first in range(0, len(cells), 3))
    logger.info("Objects in each of the %d classes:\n%s", len(class_names), table)


def _load(name: str) -> Any:
    table = DatasetCatalog.get_table(name)
    records = DatasetCatalog.get(name) if table is None else RecordList.from_table(table)
    if not isinstance(records, IterableDataset) and len(records) == 0:
        raise InputError(f"The dataset {name!r} has no images. Check what it was registered with.")
    return _with_proved_rules(name, records) if isinstance(records, list) else records


def _with_proved_rules(name: str, records: list[Any]) -> list[Any]:
    """A user's own records, with the pixel rules that their files prove, as those of a table have."""
    records = settle_frame_of_records(records)
    undecided = all(
        isinstance(record, dict) and "sem_seg_file_name" in record and "binary_masks" not in record
        for record in records
    )
    if (
        undecided
        and len(MetadataCatalog.get(name).get("stuff_classes", ())) == 2
        and are_binary_masks([record["sem_seg_file_name"] for record in records])
    ):
        return [{**record, "binary_masks": True} for record in records]
    return records


def _has_annotations(records: Sequence[Record]) -> bool:
    if isinstance(records, RecordList):
        return "annotations" in records.peek(0)
    return any("annotations" in record for record in records)


def _filter(name: str, records: Any, filter_empty: bool, min_keypoints: int) -> Any:
    if filter_empty:
        records = filter_images_with_only_crowd_annotations(records)
    if min_keypoints > 0:
        records = filter_images_with_few_keypoints(records, min_keypoints)
    if len(records) == 0:
        raise InputError(
            f"No image of {name!r} is left with {filter_empty=} and {min_keypoints=}. "
            "Pass filter_empty=False to keep images without objects, or min_keypoints=0."
        )
    return records


def get_detection_dataset_dicts(
    names: str | Sequence[str],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str] | None = None,
    check_consistency: bool = True,
) -> Any:
    """The records of one or more registered datasets, one dataset after another.

    Args:
        filter_empty: drop images that have no objects but crowds, in datasets that have "annotations".
        min_keypoints: likewise drop images with fewer labelled keypoints.
        proposal_files: one for each name. See `load_proposals_into_dataset`.
        check_consistency: require equal `thing_classes`, check the class numbers and log their counts.

    Returns:
        A `RecordList` if an annotation table backs any of them, else a list. A registered torch Dataset
        comes back as it is, unfiltered, and several are joined into one.
    """
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError("No dataset was named. In a yacs config, set DATASETS.TRAIN or DATASETS.TEST.")
    if proposal_files is not None and len(proposal_files) != len(names):
        raise InputError(f"Give one proposal file for each of {names}, not {proposal_files!r}.")
    parts = [_load(name) for name in names]
    if any(isinstance(part, Dataset) for part in parts):
        if len(parts) == 1:
            return parts[0]
        return ChainDataset(parts) if isinstance(parts[0], IterableDataset) else ConcatDataset(parts)

    records: Any = RecordList() if any(isinstance(part, RecordList) for part in parts) else []
    classified = []
    for number, (name, part) in enumerate(zip(names, parts, strict=True)):
        if _has_annotations(part):
            part = _filter(name, part, filter_empty, min_keypoints)
            classified.append(name)
        if proposal_files is not None:
            load_proposals_into_dataset(part, proposal_files[number])
        records.extend(part)
    classes = [MetadataCatalog.get(name).get("thing_classes") for name in classified]
    if check_consistency and classes and all(known is not None for known in classes):
        check_metadata_consistency("thing_classes", classified)
        print_instances_class_histogram(records, classes[0])
    return records
