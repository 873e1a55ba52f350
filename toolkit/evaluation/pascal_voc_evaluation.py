"""Pascal VOC's AP."""

import logging
import os
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np

from toolkit.annotations.classes import renumber_classes
from toolkit.annotations.formats.voc.reader import read_voc_split
from toolkit.annotations.table import Annotations
from toolkit.data.catalog import MetadataCatalog
from toolkit.evaluation.common.ground_truth import GroundTruth, load_ground_truth
from toolkit.evaluation.common.instance_evaluation import InstanceEvaluator
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


class PascalVOCDetectionEvaluator(InstanceEvaluator):
    """Gives `{"bbox": {"AP": ..., "AP50": ..., "AP75": ...}}` in percent. VOC's own figure is AP50.

    Difficult objects need not be found, and finding one is not a false alarm. If the metadata has
    `dirname`, `split` and `thing_classes`, the XML files are read, since they say what is difficult.

    Args:
        year: 2007 for 11-point AP, or 2012 for the area under the curve. By default the metadata's, or 2012.
        output_dir: where `evaluate` writes a comp4_det_SPLIT_CLASS.txt for each class.

    The other arguments are `COCOEvaluator`'s.
    """

    def __init__(
        self,
        dataset_name: Any,
        distributed: bool = True,
        output_dir: StrPath | None = None,
        *,
        year: int | None = None,
        keep_predictions: bool = False,
        protocol: str | Protocol | None = None,
    ) -> None:
        if protocol and year:
            raise InputError("year chooses a protocol, so give only one of the two.")
        truth = _from_label_files(dataset_name) or load_ground_truth(dataset_name)
        if protocol is None:
            year = int(year or truth.metadata.get("year", 2012))
            if year not in (2007, 2012):
                raise InputError(f"Pascal VOC's rules are those of 2007 or of 2012, not {year}.")
            protocol = f"voc{year}"
        super().__init__(truth, ["bbox"], distributed, output_dir, keep_predictions, protocol)

    def result_files(self, predictions: Annotations) -> dict[str, bytes]:
        table, boxes = self.ground_truth, predictions.boxes
        # VOC counts pixels from 1, and a box includes its last.
        rows = np.column_stack(
            [np.asarray(predictions.scores), boxes[:, :2] + 1, boxes[:, :2] + boxes[:, 2:]]
        )
        image_ids = table.images.ids[predictions.image].tolist()
        lines: list[list[str]] = [[] for _ in range(len(table.categories))]
        for category, image_id, row in zip(
            predictions.category.tolist(), image_ids, rows.tolist(), strict=True
        ):
            lines[category].append(f"{image_id} {' '.join(map(repr, row))}\n")
        files: dict[str, bytes] = {}
        for name, own in zip(table.categories.names, lines, strict=True):
            file = quote(f"comp4_det_{self.metadata.get('split', 'test')}_{name}.txt", safe=" ")
            files[file] = files.get(file, b"") + "".join(own).encode()
        return files


def _from_label_files(name: Any) -> GroundTruth | None:
    """The XML files that a dataset's metadata points at. Its records would not say what is difficult."""
    if not isinstance(name, str) or name not in MetadataCatalog:
        return None
    metadata = MetadataCatalog.get(name)
    root, split, classes = (metadata.get(key) for key in ("dirname", "split", "thing_classes"))
    if not (root and split and classes):
        return None
    table = read_voc_split(os.fspath(root), split)
    # Few-shot and open-world splits score only some of the classes in the files.
    wanted = np.array([own in classes for own in table.categories.names], bool)
    if others := [own for own in table.categories.names if own not in classes]:
        logger.warning("%s: objects of %s are not scored, since thing_classes lacks them.", name, others)
    table = replace(table, annotations=table.annotations.take(wanted[table.annotations.category]))
    numbers = range(len(classes))
    return GroundTruth(renumber_classes(table, classes, "thing_classes"), metadata, {n: n for n in numbers})
