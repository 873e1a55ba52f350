"""COCO, LVIS and COCO panoptic JSON."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco.files import ground_truth_files, passed_over, read_split, split_names
from toolkit.annotations.formats.coco.results import read_coco_results
from toolkit.annotations.formats.common.folders import NO_SPLIT
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.repairs import MADE_UPRIGHT, TURNED, upright
from toolkit.annotations.table import AnnotationTable

if TYPE_CHECKING:
    from toolkit.annotations.formats.common.writing import Output


class Coco(Format):
    title = "COCO"
    file_kind = "JSON"
    real_ids = True
    image_fields = ("extras",)  # LVIS keeps the names of its images there.
    single_file = (".json",)
    options: Mapping[str, str] = {
        "crowds": "regions, as COCO means iscrowd, or ordinary objects.",
        "boxes": "xywh, as in COCO, or xyxy for two corners.",
    }

    def recognise(self, source: Source) -> Claim | None:
        if source.file is not None:
            return _claim_file(source)
        names = source.files(".json")
        if found := ground_truth_files(source.root, names):
            return Claim(found)
        return Claim(names[:1], Evidence.POSSIBLE) if names else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        splits = split_names(files) if source.file is None else [NO_SPLIT]
        options: dict[str, Any] = {
            "boxes": source.choice("boxes", "xywh", "xyxy"),
            "crowds": source.choice("crowds", "regions", "objects"),
        }
        readers = {
            split: partial(read_split, source.locate(name), split, source.images, **options)
            for split, name in zip(splits, files, strict=True)
        }
        return Layout(readers, separate=True, unlisted=passed_over(source.root, source.files(".json"), files))

    def recognise_predictions(self, source: Source) -> Claim | None:
        return _claim_file(source)

    def read_predictions(
        self, source: Source, files: Sequence[str], truth: AnnotationTable, fields: Collection[str]
    ) -> AnnotationTable:
        return read_coco_results(source.path, truth, fields=fields, options=source.options)

    def write(self, tables: Mapping[str, AnnotationTable], output: "Output") -> None:
        from toolkit.annotations.formats.coco.writer import with_distinct_ids, write_coco

        for split, table in tables.items():
            # A file that any reader of upright boxes took stays one, unless the user asks otherwise.
            task = output.task or ("detect" if TURNED in table.notes else "obb")
            if table.annotations.rotated is not None and task != "obb":
                output.lose(MADE_UPRIGHT, len(table.annotations))
                table = upright(table)
            table = with_distinct_ids(table, output)
            if output.with_images:
                names = output.file_names(table, set()) if table.image_root else [*table.images.file_names]
                output.copy_images(table, names, f"images/{split}")
                table = replace(table, images=replace(table.images, file_names=Strings.from_rows(names)))
            with output.open(f"annotations/instances_{split}.json") as file:
                write_coco(table, file)

    def metadata(self, table: AnnotationTable) -> dict[str, Any]:
        return {"json_file": table.source}


def _claim_file(source: Source) -> Claim | None:
    """A file that is named may be JSON whatever its ending, as a pipe is."""
    if source.file is None:
        return None
    has_keys = re.match(rb'(?s)[{[].*?"(images|categories|category_id)"\s*:', source.start([source.file]))
    return Claim([source.file], Evidence.DECLARED if has_keys else Evidence.POSSIBLE)
