"""What the writers share: numbers as text, safe file names, and the tally of what a format cannot hold."""

import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, Strings
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS
from toolkit.annotations.formats.common.label_files import stem_of
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_headers
from toolkit.utils.threads import get_num_threads

NOT_COPIED = "images were not found, so they were not copied (see --images)"

_UNSAFE = re.compile(r"[\x00-\x1f\x7f:\ud800-\udfff\ufffe\uffff]")
_LONGEST_STEM = 200
_FILE_ENDINGS = (".txt", ".xml", ".json", ".tar", ".parquet", *IMAGE_ENDINGS)


def format_rows(rows: Ragged | np.ndarray, separator: str) -> list[str]:
    """The numbers of each row, or of an (N, K) array, in the fewest digits that read back exactly."""
    if isinstance(rows, np.ndarray):
        rows = Ragged(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1])
    return [
        *Strings(Ragged(*_C.label_files.format_rows(rows.values, rows.offsets, separator, get_num_threads())))
    ]


@dataclass
class Output:
    """Where a format writes, and counts of what had to be left out or changed.

    Attributes:
        root: a folder on this machine that becomes the output, or the path of a `single_file`.
        task: "detect", "segment", "obb" or "pose", if the user chose which geometry to write.
    """

    root: str
    with_images: bool
    task: str | None = None
    single_file: bool = False
    losses: Counter[str] = field(default_factory=Counter)
    _folders: set[str] = field(default_factory=set)

    def lose(self, what: str, count: int | np.integer | np.bool_) -> None:
        if count:
            self.losses[what] += int(count)

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """A new file below `root`, or the single file whatever the `name`."""
        return storage.atomic_write(self.root) if self.single_file else open(self._place(name), "xb")

    def write(self, name: str, text: str) -> None:
        with self.open(name) as file:
            file.write(text.encode("utf-8", "replace"))

    def file_names(self, table: AnnotationTable, taken: set[str], reserved: Sequence[str] = ()) -> list[str]:
        """Image names that stay within a folder, and whose stems differ from each other and from `taken`.

        Folders with `reserved` names, which mean something to the format's readers, are left out of them.
        """
        names, changed = [], 0
        tries: Counter[str] = Counter()
        for original, image_id in zip(table.images.file_names, table.images.ids.tolist(), strict=True):
            name = _safe(original or str(image_id), ("ImageSets", "__MACOSX", *reserved))
            stem = stem_of(name)
            # Some file systems ignore case and accents' encoding.
            while (key := unicodedata.normalize("NFC", stem_of(name).lower())) in taken:
                tries[stem] += 1
                name = f"{stem}_{tries[stem] + 1}{name[name.rfind('.') :]}"
            taken.add(key)
            names.append(name)
            changed += bool(original) and name != original
        self.lose("images were renamed, to be distinct and within the output folder", changed)
        return names

    def headers_to_copy(self, table: AnnotationTable) -> np.ndarray:
        """The images' headers, as `read_headers` gives them, with zeros for those that are not to be copied.

        A name may point anywhere, so only what is an image is copied.
        """
        headers = np.zeros((len(table.images), 3), np.int32)
        if self.with_images:
            if table.image_root:
                headers = read_headers([*table.images.file_names], table.image_root)
            self.lose(NOT_COPIED, np.sum(headers[:, 0] == 0))
        return headers

    def copy_images(self, table: AnnotationTable, names: Sequence[str], folder: str) -> np.ndarray:
        """Copy the images that are there to `folder`. Returns their headers, as `read_headers` does.

        A GIF, PPM or PGM whose new name ends in ".png" becomes a PNG.
        """
        headers = self.headers_to_copy(table)
        for row in np.flatnonzero(headers[:, 0]).tolist():
            original = storage.join(table.image_root or "", table.images.file_names[row])
            with storage.open_binary(original) as source, self.open(f"{folder}/{names[row]}") as copy:
                if names[row].endswith(".png") and original.lower().endswith((".gif", ".ppm", ".pgm")):
                    _save_as_png(source, copy)
                else:
                    shutil.copyfileobj(source, copy)
        return headers

    def _place(self, name: str) -> str:
        path = f"{self.root}/{name}"
        if (folder := path.rpartition("/")[0]) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        return path


def _save_as_png(source: IO[bytes], copy: IO[bytes]) -> None:
    from PIL import Image

    with Image.open(source) as image:
        (image.convert("I;16") if image.mode == "I" else image).save(copy, "PNG")


def _safe(name: str, reserved: Sequence[str]) -> str:
    parts = _UNSAFE.sub("_", name).replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or name[1:3] == ":/":
        parts = parts[-1:]
    # Readers pass over hidden files, and lists of names lose the space around them.
    *folders, base = [
        re.sub(r"^\.", "_", part.strip()) or "_" for part in parts if part not in ("", ".")
    ] or ["_"]
    folders = [f"{f}_" if f.lower().endswith(_FILE_ENDINGS) else f for f in folders if f not in reserved]
    if not base.lower().endswith(IMAGE_ENDINGS):
        base += ".jpg"
    stem, _, ending = base.rpartition(".")
    return (
        "/".join(part.encode()[:_LONGEST_STEM].decode("utf-8", "ignore") for part in (*folders, stem))
        + f".{ending}"
    )


def one_line(name: str) -> str:
    """A class name that a text file or XML can hold."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", name).strip() or "_"
