"""Pascal VOC: an XML file for each image."""

import re
from collections.abc import Mapping, Sequence

from toolkit.annotations.formats.common.writing import Output
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.formats.voc.reader import voc_layout
from toolkit.annotations.formats.voc.writer import write_voc
from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError


class Voc(Format):
    title = "Pascal VOC"
    file_kind = "XML"
    options: Mapping[str, str] = {"origin": "1 if pixels count from 1, as in the challenge, or 0."}

    def recognise(self, source: Source) -> Claim | None:
        if not (labels := [name for name in source.files(".xml") if not _is_sidecar(source, name)]):
            return None
        lists = (name for name in source.files(".txt") if re.search(r"ImageSets/(Main/|[^/]*$)", name))
        challenges = sorted({name.partition("ImageSets/")[0] for name in lists})
        if len(challenges) > 1:
            raise InputError(
                f"{source.root} holds several VOC datasets ({', '.join(challenges)}). Name one of them."
            )
        return Claim(labels, within=challenges[0].rstrip("/") if challenges else "")

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        origin = source.choice("origin", "0", "1")
        return voc_layout(source.tree, source.root, [*files], source.images, int(origin) if origin else None)

    def write(self, tables: Mapping[str, AnnotationTable], output: Output) -> None:
        write_voc(tables, output)


def _is_sidecar(source: Source, name: str) -> bool:
    """GDAL leaves "a.tif.aux.xml" beside aerial images, but "a.aux.jpg" has its labels under such a name."""
    return name.lower().endswith(".aux.xml") and b"<annotation" not in source.start([name])
