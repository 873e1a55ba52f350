"""What a format is: it recognises a dataset, reads it into the table and, where it can, writes it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from toolkit.annotations.formats.common.writing import Output

Reader = Callable[[Collection[str], list[Problem] | None], AnnotationTable]
"""Reads one split, given `fields` and `problems` as `read_coco` takes them."""


class Evidence(IntEnum):
    """How sure a format is that some files are its own. The surest claim wins."""

    POSSIBLE = 1
    """Only their ending fits. The reader will say what is wrong with them."""
    LIKELY = 2
    """They fit, but might only accompany another format's files, as PNGs and blank text files do."""
    PROVED = 3
    """Their contents show it. Two such claims on one path are an error that names both."""
    DECLARED = 4
    """A file says so, as a config does. No further format is asked."""


class Claim(NamedTuple):
    """A format's answer to a `Source`.

    Attributes:
        files: those that it would read, relative to the source's `root`.
        within: a subfolder that is the dataset. Every format is then asked about that instead.
    """

    files: Sequence[str]
    evidence: Evidence = Evidence.PROVED
    within: str = ""


class Format:
    """A way to store annotations or predictions. `register_format` adds one.

    Override what the format can do. One that only has `recognise` is named in an error, and not read.

    Attributes:
        title: what reports call it, such as "Pascal VOC".
        file_kind: what messages call its files after the title, such as "XML".
        remedy: what to do about a format that is named and not read.
        refines: the names of more general formats. Their claims on the same files yield to this one's.
        options: the help of each option that reading takes, by name. Values arrive in `Source.options`.
        real_ids: whether the files state ids of images, classes and objects. Otherwise the reader makes
            them up, and they mean nothing in any other file.
        semantic: whether a label map is the annotation of an image, and there are no objects.
        image_fields: the `fields` without which the images' names may be incomplete.
        single_file: the endings of outputs that are one file with one split, and not a folder.
        version: set it to have large tables of an added format stored. It promises that files are read only
            through `toolkit.io.storage`, and must change whenever what is made of them does.
    """

    title = ""
    file_kind = "files"
    remedy = "Export the dataset in another format."
    refines: Collection[str] = ()
    options: Mapping[str, str] = {}
    real_ids = False
    semantic = False
    image_fields: Collection[str] = ()
    single_file: tuple[str, ...] = ()
    version = ""

    def recognise(self, source: Source) -> Claim | None:
        """Claim the ground truth at `source`. Every format is asked, so look at little."""
        return None

    def layout(self, source: Source, files: Sequence[str]) -> "Layout":
        """The splits among the `files` that `recognise` claimed, without reading the annotations yet."""
        example = "" if source.file else f" One is {files[0]}."
        raise InputError(
            f"{source.path} holds {self.title} {self.file_kind}, which toolkit does not read.{example} "
            + self.remedy
        )

    def recognise_predictions(self, source: Source) -> Claim | None:
        """Claim the predictions at `source`."""
        return None

    def read_predictions(
        self, source: Source, files: Sequence[str], truth: AnnotationTable, fields: Collection[str]
    ) -> AnnotationTable:
        """The predictions in `files`, as a table with the images and categories of `truth`."""
        raise InputError(f"{source.path} holds {self.title} predictions, which toolkit does not read.")

    def write(self, tables: Mapping[str, AnnotationTable], output: "Output") -> None:
        """Write the table of each split. They share their classes, and their names are safe in paths."""
        raise NotImplementedError

    @property
    def reads(self) -> bool:
        return type(self).layout is not Format.layout

    @property
    def writes(self) -> bool:
        return type(self).write is not Format.write

    def metadata(self, table: AnnotationTable) -> dict[str, Any]:
        """What the metadata of a registered dataset gets, beyond what any table gives."""
        return {}


@dataclass(frozen=True, eq=False)
class Layout:
    """What was found at a path, before any annotation is read.

    Attributes:
        splits: the function that reads each split. A dataset without splits has one, "default".
        finds_classes: whether classes are discovered while reading, so that numbering needs every split.
        listed_classes: for such a format, those that a file lists. They are numbered first.
        separate: whether each split is a source of its own, which may list other classes than the rest.
        absent: splits that are announced but are not there, with where they should be.
        unlisted: label files that the list of no split names.
        format: the one that found it, which `find_layout` fills in.
    """

    splits: Mapping[str, Reader]
    finds_classes: bool = False
    listed_classes: tuple[str, ...] = ()
    separate: bool = False
    absent: tuple[tuple[str, str], ...] = ()
    unlisted: tuple[str, ...] = ()
    format: Format = field(default_factory=Format)
