"""Read VisDrone's detection labels: a text file for each image, with eight numbers between commas a row."""

import re
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from toolkit.annotations.formats.common.building import EVERY_CLASS, file_splits, layout_with_regions
from toolkit.annotations.formats.common.label_files import LabelFiles, paired_splits
from toolkit.annotations.formats.common.samples import labels_like
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.rows.boxes import PREDICTED, box_table, leading_cells, number_extras
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Sieve
from toolkit.annotations.table import AnnotationTable
from toolkit.io.headers import read_sizes

CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)

# Among the first lines, so that a damaged first row gets its own error.
_ROW = (
    rb'([^\r\n]*[\r\n]+){0,3}"?(-?[\d.]+[ "]*[,;][ "]*){4}[01](\.\d*)?[ "]*[,;][ "]*\d\d?(\.0*)?'
    rb'([ "]*[,;][ "]*-?\d(\.0*)?){2}[ \t,;"]*([\r\n#]|$)'
)
_SEPARATORS = bytes.maketrans(b',;"', b"   ")


class VisDrone(Format):
    title = "VisDrone"
    file_kind = "text labels"
    refines = ("yolo",)

    def recognise(self, source: Source) -> Claim | None:
        return Claim(labels) if (labels := labels_like(source, _ROW)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        # Each split is a download of its own, such as "VisDrone2019-DET-val".
        downloads = sorted({name.partition("/")[0] for name in files})
        if all(re.match(r"(?i)visdrone\d*-det-", name) for name in downloads) and source.file is None:
            paired = {
                split: some
                for split, top in file_splits(downloads).items()
                for some in paired_splits(source, [n for n in files if n.startswith(f"{top}/")]).values()
            }
        else:
            paired = paired_splits(source, files)
        readers = {split: partial(read_visdrone, source.root, some) for split, some in paired.items()}
        return layout_with_regions(readers, CLASSES)


def read_visdrone(
    source: str, files: LabelFiles, fields: Collection[str], problems: list[Problem] | None
) -> AnnotationTable:
    """Read one split. Categories 0 (regions) and 11 (others) ignore every class, and score 0 its own."""
    reporter = files.reporter(source, problems)
    rows = Rows.parse([text.translate(_SEPARATORS) for text in files.read(reporter)], files.labels)
    cells = leading_cells(rows.cells.values, rows.cells.offsets[:-1], 8)
    sieve = Sieve(len(cells), rows.name, reporter)
    predicate = (
        "is not a VisDrone row, which is eight numbers between commas: "
        "left, top, width, height, score, category, truncation and occlusion."
    )
    sieve.reject((rows.cells.lengths != 8) | ~np.isfinite(cells).all(axis=1), "bad-row", predicate)
    sieve.reject(~np.isin(cells[:, 4], (0, 1)), "bad-row", PREDICTED)
    sieve.reject(~np.isin(cells[:, 5], range(12)), "bad-class", "has a category that is not one of 0 to 11.")
    score, category, truncation, occlusion = np.where(sieve.sound[:, None], cells[:, 4:], 0).astype(int).T
    others = {"truncation": truncation, "occlusion": occlusion}
    return box_table(
        files.table_images(files.image_names(), read_sizes(files.images, files.image_root or "")),
        [EVERY_CLASS, *CLASSES],
        sieve,
        image=rows.file,
        category=np.where(category > len(CLASSES), 0, category),
        corners=np.hstack([cells[:, :2], cells[:, :2] + cells[:, 2:4]]),
        iscrowd=score == 0,
        extras=number_extras(others) if "extras" in fields else None,
        source=source,
        image_root=files.image_root,
    )
