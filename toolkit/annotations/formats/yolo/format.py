"""YOLO: a text file for each image, with Ultralytics' data.yaml, Darknet's obj.data or no config."""

from collections.abc import Collection, Mapping, Sequence

from toolkit.annotations.formats.common.label_texts import label_texts, starts_with_row
from toolkit.annotations.formats.common.writing import Output
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.formats.yolo.config import CONFIG_ENDINGS, config_of, find_config
from toolkit.annotations.formats.yolo.layout import config_layout, folder_layout
from toolkit.annotations.formats.yolo.predictions import read_yolo_predictions
from toolkit.annotations.pairing.options import Pairing
from toolkit.annotations.table import AnnotationTable


class Yolo(Format):
    title = "YOLO"
    file_kind = "text labels"

    def recognise(self, source: Source) -> Claim | None:
        if config := config_of(source):
            return Claim([config], Evidence.DECLARED)
        labels = label_texts(source)
        if source.file is None and len(tops := {name.partition("/")[0] for name in labels}) == 1:
            (top,) = tops
            if config := find_config(source.tree, source.locate(top)):
                return Claim([f"{top}/{config}"], within=top)
        if not (start := source.start(labels)):
            return Claim(labels, Evidence.LIKELY) if labels else None
        if source.file and start.startswith((b"{", b"[")):
            return None
        return Claim(labels, Evidence.PROVED if starts_with_row(start) else Evidence.POSSIBLE)

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        if files[0].lower().endswith(CONFIG_ENDINGS):
            return config_layout(source.tree, source.root, files[0], source.images)
        return folder_layout(source.tree, source.root, [*files], source.images, unlabelled=not source.file)

    def recognise_predictions(self, source: Source) -> Claim | None:
        labels = label_texts(source)
        # A model that finds nothing leaves an empty folder.
        is_empty = (
            source.file is None and not source.tree.entries(source.root)[0] and not source.files(".json")
        )
        return Claim(labels, Evidence.LIKELY) if labels or is_empty else None

    def read_predictions(
        self, source: Source, files: Sequence[str], truth: AnnotationTable, fields: Collection[str]
    ) -> AnnotationTable:
        return read_yolo_predictions(source.root, [*files], truth, fields, Pairing.of(source.options))

    def write(self, tables: Mapping[str, AnnotationTable], output: Output) -> None:
        from toolkit.annotations.formats.yolo.writer import write_yolo  # It needs PyYAML and OpenCV.

        write_yolo(tables, output)
