"""What the formats with one label file for each image share: pairing labels with images, and reading them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.common.folders import (
    IMAGE_ENDINGS,
    Tree,
    by_split,
    is_label_folder,
    split_name,
)
from toolkit.annotations.formats.source import Source
from toolkit.annotations.ids import id_array
from toolkit.annotations.problems import Problem, Reporter, check_hint
from toolkit.annotations.table import Images
from toolkit.io import storage

_IMAGE_FOLDERS = ("images", "JPEGImages", "Images", "image", "imgs", "img", "img_dir")


@dataclass(frozen=True)
class LabelFiles:
    """The files of one split, in step: a stem, a label file and an image. "" stands for a missing file.

    Labels are relative to `label_root`, and images to `image_root`. A stem is either path without its ending.
    """

    label_root: str
    image_root: str | None
    stems: list[str]
    labels: list[str]
    images: list[str]
    recorded_sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The (height, width) of images that are absent, or are labelled as stored despite their EXIF data."""
    namesakes: list[str] = field(default_factory=list)
    """Images that are left out, because one with another ending has their stem."""
    imageless: list[str] = field(default_factory=list)
    """Label files that are left out, because they have no image."""

    def with_images(self) -> "LabelFiles":
        """Without the labels that have no image, unless none has one."""
        if all(self.images) or not any(self.labels[row] for row, name in enumerate(self.images) if name):
            return self
        pairs = [*zip(self.stems, self.labels, self.images, strict=True)]
        imageless = [label for _, label, image in pairs if not image]
        stems, labels, images = map(list, zip(*(row for row in pairs if row[2]), strict=True))
        return replace(self, stems=stems, labels=labels, images=images, imageless=imageless)

    def only(self, stems: Iterable[str]) -> "LabelFiles":
        """The distinct `stems` that a split's list names, in its order. They may carry an image's ending."""
        row_of = dict(zip(self.stems, range(len(self.stems)), strict=True))
        wanted = [
            *dict.fromkeys(
                s if s in row_of or not s.lower().endswith(IMAGE_ENDINGS) else stem_of(s) for s in stems
            )
        ]
        rows = [row_of.get(stem, -1) for stem in wanted]
        labels, images = [*self.labels, ""], [*self.images, ""]
        return replace(self, stems=wanted, labels=[labels[r] for r in rows], images=[images[r] for r in rows])

    def divided(self, lists: Mapping[str, list[str]]) -> tuple[dict[str, "LabelFiles"], tuple[str, ...]]:
        """The files of each split that `lists` its stems, and the labels that are in none."""
        splits = {split: self.only(stems) for split, stems in lists.items()}
        return splits, tuple(sorted({*self.labels}.difference(*(some.labels for some in splits.values()))))

    def reporter(self, source: str, problems: list[Problem] | None) -> Reporter:
        reporter = Reporter(self.label_root, problems, check_hint(source))
        note = "images were left out, as another differs from them only in its extension"
        predicate = "is left out, as another image differs from it only in its extension. Rename one."
        reporter.repaired("same-stem", note, len(self.namesakes), self.namesakes, predicate)
        note = "label files were left out, as they have no image"
        predicate = f"is left out, as it has no image in {self.image_root or 'the dataset'}."
        reporter.repaired("no-image", note, len(self.imageless), self.imageless, predicate)
        return reporter

    def read(self, reporter: Reporter) -> list[bytes]:
        """The contents of each label file, which are empty where there is none."""
        contents = storage.read_many(self.label_root, self.labels)
        for name, content in zip(self.labels, contents, strict=True):
            if isinstance(content, OSError):
                reporter.error("unreadable-label", name, f"cannot be read: {content.strerror or content}.")
        return [content if isinstance(content, bytes) else b"" for content in contents]

    def table_images(self, names: Sequence[str], sizes: np.ndarray) -> Images:
        """The table's images, of (N, 2) heights and widths. Their ids are the files' stems."""
        for stems in ([stem.rpartition("/")[2] for stem in self.stems], self.stems, range(1, len(names) + 1)):
            if len(set((ids := id_array(stems)).tolist())) == len(ids):
                break
        heights, widths = sizes.astype(np.int32).reshape(-1, 2).T.copy()
        return Images(ids, Strings.from_rows(names), heights, widths)

    def image_names(self, ending: str = ".jpg") -> list[str]:
        """The name of each image. One that was not found gets `ending`."""
        return [image or stem + ending for stem, image in zip(self.stems, self.images, strict=True)]


def stem_of(name: str) -> str:
    return name[: name.rfind(".")]


def pair(
    label_root: str, labels: list[str], image_root: str | None, images: list[str], *, unlabelled: bool
) -> LabelFiles:
    """Match labels with the images of the same stem. With `unlabelled`, the other images are included."""
    stems = [stem_of(name) for name in labels]
    image_of = {stem_of(name): name for name in reversed(images)}
    namesakes = sorted({*images} - {*image_of.values()}) if len(image_of) < len(images) else []
    found = [image_of.pop(stem, "") for stem in stems]
    if image_of and not all(found):
        # One side may have subfolders that the other lacks.
        lonely = {row: _bare(stem) for row, stem in enumerate(stems) if not found[row]}
        full_stem = {_bare(stem): stem for stem in image_of}
        counts = Counter(map(_bare, image_of)) + Counter(lonely.values())
        for row, name in lonely.items():
            if counts[name] == 2 and name in full_stem and _may_pair(stems[row], full_stem[name]):
                found[row] = image_of.pop(full_stem[name])
    if unlabelled:
        rest = sorted(image_of)
        stems, labels, found = stems + rest, labels + [""] * len(rest), found + [image_of[s] for s in rest]
    return LabelFiles(label_root, image_root, stems, labels, found, namesakes=namesakes)


def _bare(stem: str) -> str:
    """A name as file systems that ignore case and accents' encoding see it. "a.jpg.txt" is for "a.jpg"."""
    name = unicodedata.normalize("NFC", stem.rpartition("/")[2].lower())
    return stem_of(name) if name.endswith(IMAGE_ENDINGS) else name


def _may_pair(label: str, image: str) -> bool:
    """Whether the folders of one are among the other's, so that "day/a" is not taken for "night/a"."""
    one, other = (
        {part for part in stem.split("/")[:-1] if part not in _IMAGE_FOLDERS and not is_label_folder(part)}
        for stem in (label, image)
    )
    return one <= other or other <= one


def pair_with_best(tree: Tree, label_root: str, labels: list[str], candidates: Iterable[str]) -> LabelFiles:
    """Pair labels with the images of the first of the `candidates` folders that has any of theirs."""
    for folder in candidates:
        if images := tree.find(folder, IMAGE_ENDINGS):
            files = pair(label_root, labels, folder, images, unlabelled=False)
            if not labels or any(files.images):
                return files
    return pair(label_root, labels, None, [], unlabelled=False)


def image_folders(label_root: str, split: str, images: str | None) -> Iterator[str]:
    """Where the images of a folder of labels may be, the likeliest first. `images` is the user's answer."""
    if images is not None:
        yield from (
            os.path.join(images, *below) for below in ((split, "images"), (split,), ("images", split))
        )
        yield images
        return
    parts = label_root.split("/")
    for place in reversed(range(len(parts))):
        if is_label_folder(parts[place]):
            yield from ("/".join([*parts[:place], name, *parts[place + 1 :]]) for name in _IMAGE_FOLDERS)
            break
    yield label_root
    yield from (os.path.join(storage.parent(label_root), name) for name in _IMAGE_FOLDERS)


def label_folders(root: str, labels: list[str]) -> dict[str, tuple[str, list[str]]]:
    """For each split among the `labels` below `root`: its folder, and its labels relative to that."""
    folders = {}
    for split, names in by_split(labels).items():
        common = PurePath(os.path.commonpath({name.rpartition("/")[0] for name in names})).parts
        # Folders below "labels/train" are part of the names, since the images have them too.
        named = [depth + 1 for depth, part in enumerate(common) if split_name(part) or is_label_folder(part)]
        parts = common[: max(named, default=len(common))]
        skipped = sum(len(part) + 1 for part in parts)
        folders[split] = os.path.join(root, *parts), [name[skipped:] for name in names]
    return folders


def paired_splits(source: Source, labels: Sequence[str], *, beside: bool = True) -> dict[str, LabelFiles]:
    """Each split of the `labels` at `source` with its images, which may lie `beside` the labels."""
    splits = {}
    for split, (root, names) in label_folders(source.root, [*labels]).items():
        candidates = (f for f in image_folders(root, split, source.images) if beside or f != root)
        splits[split] = pair_with_best(source.tree, root, names, candidates)
    return splits


def join(parts: Sequence[LabelFiles]) -> LabelFiles:
    """One split from several folders."""
    if len(parts) == 1:
        return parts[0]
    label_root = _common_folder([part.label_root for part in parts])
    image_root = _common_folder([part.image_root or part.label_root for part in parts])
    joined = LabelFiles(label_root, image_root, [], [], [])
    for part in parts:
        to_labels = _prefix(part.label_root, label_root)
        to_images = _prefix(part.image_root or part.label_root, image_root)
        joined.stems.extend(to_images + stem for stem in part.stems)
        joined.labels.extend(name and to_labels + name for name in part.labels)
        joined.images.extend(name and to_images + name for name in part.images)
        joined.namesakes.extend(to_images + name for name in part.namesakes)
        joined.imageless.extend(to_labels + name for name in part.imageless)
        joined.recorded_sizes.update({to_images + name: size for name, size in part.recorded_sizes.items()})
    # A folder may be listed beside one that holds it.
    return joined.only(joined.stems) if len({*joined.stems}) < len(joined.stems) else joined


def _common_folder(folders: list[str]) -> str:
    # `commonpath` would turn "://" into ":/".
    return storage.parent(os.path.commonprefix([os.path.join(f, "") for f in folders]))  # noqa: RUF071


def _prefix(folder: str, root: str) -> str:
    return os.path.join(folder, "").removeprefix(os.path.join(root, ""))
