"""Find the image that a prediction names."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS
from toolkit.annotations.ids import Id, normalize_id
from toolkit.annotations.table import AnnotationTable

NONE, SEVERAL = -1, -2


def image_rows(names: Sequence[str], truth: AnnotationTable) -> np.ndarray:
    """The int32 row of the image that each path, file name or stem names, or NONE or SEVERAL.

    Of the images with that stem, it is the one whose path ends most like it. "7" stands for "007" where no
    image is "7", as Ultralytics writes numbers. An image without a file name goes by its id.
    """
    images = truth.images
    paths = [name or str(key) for name, key in zip(images.file_names, images.ids.tolist(), strict=True)]
    above = _backwards(truth.image_root or "")
    by_stem: dict[Id, list[int]] = defaultdict(list)
    for row, path in enumerate(paths):
        by_stem[stem := image_stem(path)].append(row)
        if isinstance(number := as_number(stem), int):
            by_stem[number].append(row)

    def row_of(name: str) -> int:
        stem = image_stem(name)
        rows = by_stem.get(stem) or by_stem.get(as_number(stem))
        # The stem of "a.jpg.png" looks like a file name.
        rows = rows or by_stem.get(name.rpartition("/")[2], [])
        if len(rows) > 1:
            file, *folders = _backwards(name)
            likeness = []
            for own_file, *own in (_backwards(paths[row]) for row in rows):
                shared = len(commonprefix([folders, own + above]))  # noqa: RUF071
                likeness.append((shared, bool(folders) and own == folders, own_file == file))
            best = max(likeness)
            return rows[likeness.index(best)] if likeness.count(best) == 1 else SEVERAL
        return rows[0] if rows else NONE

    found = {name: row_of(name) for name in set(names)}
    return np.array([found[name] for name in names], np.int32)


def rivals(names: Sequence[str], rows: np.ndarray) -> tuple[str, str] | None:
    """Two different paths among `names` that were taken for one image, if there are any."""
    first: dict[int, str] = {}
    for name, row in zip(names, rows.tolist(), strict=True):
        if row >= 0 and (other := first.setdefault(row, name)) != name:
            parts = zip(_backwards(name), _backwards(other), strict=False)
            if any(ours != theirs for ours, theirs in parts):
                return other, name
    return None


def why_not(row: int, truth: AnnotationTable) -> str:
    """What to say of a name for which `image_rows` gave NONE or SEVERAL."""
    if row == SEVERAL:
        return f"fits several images of {truth.source}. Name it with its folder and its extension."
    return f"is not in {truth.source}. Check that both are for the same split."


def image_stem(path: str) -> str:
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_ENDINGS) else name


def as_number(stem: str) -> Id:
    """The id that Ultralytics gives the image of this stem."""
    return normalize_id(stem.lstrip("0") or "0") if stem.isdecimal() else stem


def _backwards(path: str) -> list[str]:
    return [part for part in reversed(path.replace("\\", "/").split("/")) if part not in ("", ".")]
