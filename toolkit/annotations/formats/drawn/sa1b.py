"""Read SA-1B, the dataset of Segment Anything: a JSON file for each image, with masks and no classes."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from toolkit.annotations import rle
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.common.label_files import LabelFiles, paired_splits
from toolkit.annotations.formats.common.samples import folders_like
from toolkit.annotations.formats.drawn.objects import NO_LABEL
from toolkit.annotations.formats.drawn.reading import documents, reading
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable

_START = (
    rb'\{\s*("image"\s*:\s*\{[^{}]*"image_id"[^{}]*\}\s*,\s*"annotations"'
    rb'|"annotations"\s*:\s*\[(?!.*"category_id").*"(predicted_iou|crop_box)"'
    rb'|"annotations"\s*:.*"image"\s*:\s*\{[^{}]*"image_id")'
)


class Sa1b(Format):
    title = "SA-1B"
    file_kind = "JSON"
    real_ids = True

    def recognise(self, source: Source) -> Claim | None:
        return Claim(files) if (files := folders_like(source, ".json", _START)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        paired = paired_splits(source, files)
        return Layout({split: partial(_read, source.path, some) for split, some in paired.items()})


def _read(
    source: str, files: LabelFiles, fields: Collection[str], problems: list[Problem] | None
) -> AnnotationTable:
    """The records are COCO's, but for the ids that tie them together."""
    reporter = files.reporter(source, problems)
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for row, document in documents(files, "annotations", reporter):
        with reading(reporter, label := files.labels[row], "bad-label"):
            image = {**document["image"]}
            image["id"] = image.pop("image_id")
            image["file_name"] = files.images[row] or os.path.join(os.path.dirname(label), image["file_name"])
            objects += [_object(each, image) for each in document["annotations"]]
            images.append(image)
    coco = {"images": images, "categories": [{"id": 1, "name": NO_LABEL}], "annotations": objects}
    table = read_coco(coco, image_root=files.image_root, fields=fields, name=source, problems=problems)
    table.notes.update(reporter.notes)
    return table


def _object(record: dict[str, Any], image: dict[str, Any]) -> dict[str, Any]:
    mask, size = record["segmentation"], [image["height"], image["width"]]
    # An empty mask is the same whichever side its size names first.
    if isinstance(mask, dict) and mask["size"] == size[::-1] != size and not rle.area(mask):
        mask = mask | {"size": size}
    return record | {"image_id": image["id"], "category_id": 1, "segmentation": mask}
