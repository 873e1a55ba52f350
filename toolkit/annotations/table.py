"""The annotation table, which every reader produces and everything else reads.

Images and annotations keep the order of their file, and categories are in ascending order of id. A column
that is None was left out on request, or no row has a value for it. Treat the arrays as read-only.
"""

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from toolkit.annotations.columns import Extras, Polygons, Ragged, Rles, Row, Strings, offsets_of
from toolkit.annotations.ids import Id, IdIndex
from toolkit.io.pixel_rules import UNSTATED, PixelRules

_Self = TypeVar("_Self", bound="_Columns")


class _Columns:
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def take(self: _Self, rows: np.ndarray) -> _Self:
        """The rows that an index array or a bool array selects."""
        columns = {f.name: column for f in fields(self) if (column := getattr(self, f.name)) is not None}
        taken = {name: c[rows] if isinstance(c, np.ndarray) else c.take(rows) for name, c in columns.items()}
        return replace(self, **taken)

    def __getstate__(self) -> dict[str, Any]:
        # Cached indexes are rebuilt on demand.
        return {f.name: getattr(self, f.name) for f in fields(self)}


@dataclass(frozen=True, eq=False, repr=False)
class _Identified(_Columns):
    ids: np.ndarray
    quoted: Strings | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index(self) -> IdIndex:
        """`index.row(id)` and `index.rows(ids)` find rows by id."""
        return IdIndex(self.ids)

    def written_ids(self) -> list[Id]:
        """The ids, where 3 is "3" again if the file had that. Other tools tell them apart."""
        ids = self.ids.tolist()
        return (
            ids if self.quoted is None else [text or key for text, key in zip(self.quoted, ids, strict=True)]
        )


@dataclass(frozen=True, eq=False)
class Images(_Identified):
    """One row per image.

    Attributes:
        ids: (I,) distinct ids. See `toolkit.annotations.ids`.
        file_names: relative to the table's `image_root`, with forward slashes. Empty where unknown.
        heights, widths: (I,) int32, 0 where unknown.
        negative, not_exhaustive: LVIS's lists of categories, as int32 category rows.
        label_maps: the file name of each image's panoptic or semantic label map.
        quoted: the text of each id that a JSON file wrote as a string. Empty for the others.
    """

    file_names: Strings
    heights: np.ndarray
    widths: np.ndarray
    negative: Ragged | None = None
    not_exhaustive: Ragged | None = None
    label_maps: Strings | None = None
    extras: Extras | None = None


@dataclass(frozen=True, eq=False)
class Categories(_Identified):
    """One row per category, in ascending order of id, so that a row is also a class number.

    Attributes:
        ids: (C,) distinct ids.
        quoted: as for images.
        names: they may repeat.
        extras: `supercategory`, `keypoints`, `skeleton`, `frequency`, `isthing` and so on.
    """

    names: Strings
    extras: Extras


@dataclass(frozen=True, eq=False)
class Annotations(_Columns):
    """One row per object, panoptic segment or prediction.

    Attributes:
        image, category: (N,) int32 rows of the table's images and categories.
        boxes: (N, 4) float64 x, y, width, height in pixels. A record without a box gets the one around
            its rotated box, mask or keypoints.
        areas: (N,) float64. Ground truth has its recorded `area`. Without one, where that is a
            placeholder, and in predictions, it is the mask's, else the rotated box's, else the box's.
        iscrowd: (N,) bool.
        ids: (N,) ids, which need not be distinct. Missing ones are generated. None for predictions.
        scores: (N,) float64, for predictions.
        ignore: (N,) bool, from `ignore` or Pascal VOC's `difficult`.
        polygons, rles: a row has polygon parts of three or more points, or an RLE, or neither.
        keypoints: float64 x1, y1, v1, x2, ... A row may be empty.
        num_keypoints: (N,) int32, as recorded if above 0, else the number with v > 0. With `keypoints`.
        rotated: (N, 5) float64 centre x, centre y, width, height, degrees counter-clockwise, if any box
            is rotated. An upright one has angle 0.
    """

    image: np.ndarray
    category: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    iscrowd: np.ndarray
    ids: np.ndarray | None = None
    scores: np.ndarray | None = None
    ignore: np.ndarray | None = None
    polygons: Polygons | None = None
    rles: Rles | None = None
    keypoints: Ragged | None = None
    num_keypoints: np.ndarray | None = None
    rotated: np.ndarray | None = None
    extras: Extras | None = None

    def __len__(self) -> int:
        return len(self.image)

    @cached_property
    def tally(self) -> "Tally":
        """It is stored with a large table, so that a job can start without a pass over every object."""
        crowds = np.flatnonzero(self.iscrowd)
        order = np.argsort(self.image, kind="stable")
        return Tally(order, offsets_of(np.bincount(self.image)), np.bincount(self.category), crowds)

    @property
    def has_mask(self) -> np.ndarray:
        """(N,) bool: the rows with polygons or an RLE."""
        found = np.zeros(len(self), bool)
        if self.polygons is not None:
            found |= np.diff(self.polygons.offsets) > 0
        if self.rles is not None:
            found |= self.rles.counts.data.lengths > 0
        return found

    @property
    def is_ignored_region(self) -> np.ndarray:
        """(N,) bool: the crowds that are also marked `ignore`. No prediction within one is false."""
        return np.zeros(len(self), bool) if self.ignore is None else self.iscrowd & self.ignore

    def segmentation(self, row: Row) -> list[list[float]] | dict[str, Any] | None:
        """One row's mask as COCO writes it: a list of polygons, a compressed RLE, or None."""
        if self.polygons is not None and (parts := self.polygons[row]):
            return [part.tolist() for part in parts]
        return None if self.rles is None else self.rles[row]


@dataclass(eq=False, repr=False)
class Tally:
    """What is counted over all annotations.

    Attributes:
        order: (N,) their rows, image by image.
        offsets: where those of each image begin in `order`, up to the last image that has any.
        of_category: how many each category has, likewise.
        crowds: the rows of the crowds.
    """

    order: np.ndarray
    offsets: np.ndarray
    of_category: np.ndarray
    crowds: np.ndarray


@dataclass(frozen=True, eq=False)
class AnnotationTable:
    """A dataset, or predictions that share their ground truth's `images` and `categories`.

    `dataclasses.replace` gives a changed copy of it or of any of its parts.

    Attributes:
        source: what messages call it, usually its path.
        image_root: the folder that `images.file_names` are relative to, if known.
        extras: the file's other top-level fields, such as `info` and `licenses`.
        notes: how often each irregularity was repaired, such as `{"polygon parts ... were dropped": 2}`.
        pixel_rules: how its images and label maps are decoded.
        real_ids: whether the files state the ids. Those that a reader made up mean nothing in other files.
        keypoint_shape: YOLO's count of keypoints and of numbers for each, even where they were not read.
        protocol: the name of the one that scores it by default, if its format has its own.
    """

    images: Images
    categories: Categories
    annotations: Annotations
    source: str = ""
    image_root: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    pixel_rules: PixelRules = UNSTATED
    real_ids: bool = True
    keypoint_shape: tuple[int, int] | None = None
    protocol: str | None = None

    @cached_property
    def by_image(self) -> Ragged:
        """`by_image[i]` is the int64 annotation rows of image row i, in the order of the file."""
        tally = self.annotations.tally
        return Ragged(tally.order, _padded(tally.offsets, len(self.images) + 1, len(tally.order)))

    @property
    def category_counts(self) -> np.ndarray:
        """(C,) how many annotations each category has."""
        return _padded(self.annotations.tally.of_category, len(self.categories), 0)

    @property
    def keypoints_per_object(self) -> int:
        """As declared, or as the objects or their categories have them. 0 if that is not known."""
        if self.keypoint_shape:
            return self.keypoint_shape[0]
        if self.annotations.keypoints is None:
            named = (extras.get("keypoints") for extras in self.categories.extras)
            return max((len(n) for n in named if isinstance(n, list)), default=0)
        return int(self.annotations.keypoints.lengths.max(initial=0)) // 3

    def take_images(self, rows: np.ndarray) -> "AnnotationTable":
        """The table of the distinct images that an index or bool array selects, with their annotations."""
        images = self.images.take(rows)
        new_row = np.full(len(self.images), -1, np.int32)
        new_row[rows] = np.arange(len(images))
        kept = self.annotations.take(new_row[self.annotations.image] >= 0)
        return replace(self, images=images, annotations=replace(kept, image=new_row[kept.image]))


def _padded(values: np.ndarray, length: int, fill: int) -> np.ndarray:
    return values if len(values) == length else np.append(values, np.full(length - len(values), fill))
