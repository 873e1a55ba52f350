"""Read predictions in the form of the VOC and DOTA challenges: a text file for each class.

A row is an image's stem, a score, and VOC's two corners or DOTA's four.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.columns import Polygons, Ragged
from toolkit.annotations.formats.coco.coordinates import are_fractions
from toolkit.annotations.formats.common.label_files import LabelFiles
from toolkit.annotations.formats.common.label_texts import label_texts
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.interface import Claim, Format
from toolkit.annotations.formats.source import Source
from toolkit.annotations.pairing.classes import class_rows, no_such_class, warn_if_misnamed
from toolkit.annotations.pairing.images import image_rows, why_not
from toolkit.annotations.pairing.options import Pairing
from toolkit.annotations.problems import Reporter, Sieve
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.utils.errors import InputError

_CLASS_FILE = re.compile(r"(?:.*/)?(?:comp\d_(?:.*_)?det_[^_]+|Task[12])_(.+)\.txt")


class ClassResults(Format):
    title = "VOC or DOTA challenge"
    refines = ("yolo",)

    def recognise_predictions(self, source: Source) -> Claim | None:
        names = label_texts(source)
        return Claim(names) if names and all(map(_CLASS_FILE.fullmatch, names)) else None

    def read_predictions(
        self, source: Source, files: Sequence[str], truth: AnnotationTable, fields: Collection[str]
    ) -> AnnotationTable:
        """Read files such as "comp4_det_test_cat.txt" or "Task1_plane.txt"."""
        names = [*files]
        reporter = Reporter(source.root, None)
        pairing = Pairing.of(source.options).only("files of one class", "classes", "unknown", "doubts")
        classes = [_CLASS_FILE.sub(r"\1", name) for name in names]
        category = class_rows(classes, truth)
        if pairing.classes == "any":
            category = category.clip(0)
        for name, own in zip(names, classes, strict=True):
            if (other := names[classes.index(own)]) != name:
                raise InputError(
                    f"{source.root}: {other} and {name} are for one class. Name one run's folder."
                )
        stems, contents = [], []
        for text in LabelFiles(source.root, None, names, names, names).read(reporter):
            cells = [[*line.split(None, 1), b"", b""] for line in text.splitlines()]
            stems += [line[0].decode("utf-8", "replace") for line in cells if line[0]]
            contents.append(b"\n".join(b"0 " + line[1] if line[0] else b"" for line in cells))
        rows = Rows.parse(contents, names)
        is_oriented = all("Task1_" in name for name in names)
        width, image = 10 if is_oriented else 6, image_rows(stems, truth)

        sieve = Sieve(len(stems), rows.name, reporter)
        faulty = (rows.cells.lengths != width) | (rows.count_per_row(np.isnan(rows.cells.values)) > 0)
        sieve.reject(faulty, "bad-row", f"is not an image, a score and {width - 2} coordinates.")
        sieve.reject(
            image < 0, "missing-image", lambda row: f"names an image that {why_not(image[row], truth)}"
        )
        known = category[rows.file] >= 0
        if not (pairing.unknown or known.all()):
            raise InputError(f"{source.root}: {no_such_class(classes[rows.file[known.argmin()]], truth)}")

        values = rows.cells.values.reshape(-1, width)
        corners = np.ascontiguousarray(values[:, 2:])
        if are_fractions(corners):
            pairing.doubt(source.root, "the coordinates look normalised. Multiply them by the images' sizes.")
        if not is_oriented and (corners[:, 2:] < corners[:, :2] - 1).any(axis=1).sum() > len(corners) / 4:
            raise InputError(
                f"{source.root}: many boxes end before they begin. A row is image, score, x1, y1, x2, y2."
            )
        if not any("Task" in name for name in names):
            corners[:, :2] -= 1  # VOC counts from 1.
        rings = Ragged(corners.ravel(), np.arange(len(values) + 1) * (width - 2))
        boxes = geometry.bounds(rings)
        found = Annotations(
            image,
            category[rows.file],
            boxes,
            areas=geometry.ring_areas(rings) if is_oriented else boxes[:, 2] * boxes[:, 3],
            iscrowd=np.zeros(len(boxes), bool),
            scores=values[:, 1].copy(),
            polygons=Polygons(rings, np.arange(len(boxes) + 1)) if is_oriented else None,
            rotated=geometry.enclosing_rotated_boxes(corners.reshape(-1, 4, 2)) if is_oriented else None,
        )
        found = found if known.all() else found.take(known)
        warn_if_misnamed(found, truth, source.root, pairing)
        return AnnotationTable(truth.images, truth.categories, found, source.root, truth.image_root)
