"""Pair the images that a YOLO config or folder names with their label files."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, Tree, read_lines, split_of
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    image_folders,
    join,
    pair,
    pair_with_best,
    stem_of,
)
from toolkit.annotations.formats.common.label_texts import find_label_texts
from toolkit.annotations.formats.yolo.places import Places, label_folder, locate, slashed
from toolkit.io import storage
from toolkit.utils.errors import InputError

SIZES_FILE = "image_sizes.json"
"""In a folder of labels, `{image name: [width, height]}` for images that cannot tell their own size."""

# Ultralytics trains on these too. They count as images, so that one that cannot be read gets its error.
_RAW_ENDINGS = (".heic", ".heif", ".dng")


def split_files(tree: Tree, places: Places, split: str, images: str | None) -> LabelFiles:
    """The files of one split of a config. `images` is the user's own folder of images."""

    def in_folder(folder: str, listed: list[str] | None = None) -> LabelFiles:
        label_root = label_folder(tree, folder)
        labels = find_label_texts(tree, label_root)
        if images is not None:
            candidates = image_folders(label_root, split, images)
            is_alone = len(places.splits) + len(places.absent) == 1
            files = paired(tree, label_root, labels, candidates, is_alone=is_alone or listed is not None)
        else:
            files = _completed(tree, label_root, labels, folder, listed, lambda _: True)
        return files if listed is None else replace(files.only(listed), imageless=[])

    parts = []
    for entry in dict.fromkeys(places.splits[split]):
        groups = _listed(tree, entry, places.bases) if storage.is_file(entry) else _below(tree, entry)
        parts += [in_folder(folder, names) for folder, names in groups.items()]
    return join(parts) if parts else LabelFiles(places.bases[0], None, [], [], [])


def paired(
    tree: Tree,
    label_root: str,
    labels: list[str],
    candidates: Iterable[str],
    *,
    is_alone: bool,
    unlabelled: bool = True,
) -> LabelFiles:
    """Pair `labels` with the first of the `candidates` folders that has their images.

    Images without labels are included if `unlabelled`, unless they may be another split's: that is, unless
    their folder is named after no split and the dataset has more than this one, which `is_alone` denies.
    """

    def is_own(folder: str) -> bool:
        is_twin = folder != label_root and storage.split(folder)[1] == storage.split(label_root)[1]
        return unlabelled and (is_alone or is_twin or is_split_folder(folder))

    folder = pair_with_best(tree, label_root, labels, candidates).image_root
    return _completed(tree, label_root, labels, folder, None, is_own)


def is_split_folder(folder: str) -> bool:
    """Whether `folder` ends like "images/val" or "val/images"."""
    return bool(split_of("/".join(folder.split("/")[-2:])))


def _completed(
    tree: Tree,
    label_root: str,
    labels: list[str],
    folder: str | None,
    listed: list[str] | None,
    is_own: Callable[[str], bool],
) -> LabelFiles:
    """Pair `labels` with the images in `folder` and those of recorded size. The rest are set aside."""
    names = tree.find(folder, IMAGE_ENDINGS) if folder else []
    if raw := tree.find(folder, _RAW_ENDINGS) if folder else []:
        stems = {*map(stem_of, names)}
        names += [name for name in raw if stem_of(name) not in stems]
    if listed is not None:
        # Of "a.jpg" and "a.png", a list means the one that it names.
        exact = {*listed}.intersection(names)
        stems = {*map(stem_of, exact)}
        names = [name for name in names if name in exact or stem_of(name) not in stems]
    folder = folder if names else None
    if sizes := _recorded_sizes(label_root):
        names = sorted({*names, *sizes})
    files = pair(label_root, labels, folder, names, unlabelled=is_own(folder or label_root))
    return replace(files.with_images(), recorded_sizes=sizes)


def _recorded_sizes(label_root: str) -> dict[str, tuple[int, int]]:
    if not storage.is_file(path := os.path.join(label_root, SIZES_FILE)):
        return {}
    try:
        return {name: (int(h), int(w)) for name, (w, h) in json.loads(storage.read_bytes(path)).items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path}: this is not a JSON object of [width, height] pairs. Remove it.") from None


def _listed(tree: Tree, path: str, bases: list[str]) -> dict[str, list[str] | None]:
    """The names of the images that a text file lists, by their folder."""
    if not path.lower().endswith((".txt", ".list", ".lst", ".csv")) and "." in storage.split(path)[1]:
        raise InputError(
            f"{path}: a split of a YOLO config is a folder of images or a text file that lists them. "
            "If this file holds the annotations, name it in place of the config."
        )
    written = defaultdict(list)
    for line in read_lines(path):
        if not line.startswith("# "):
            folder, _, name = slashed(line).rpartition("/")
            written[folder].append(name)
    groups: dict[str, list[str]] = defaultdict(list)
    for folder, names in written.items():
        if not (found := locate(tree, folder, [storage.parent(path), *bases])):
            raise InputError(f"{path} lists images in {folder}, which is not there. Correct the paths.")
        # A list may hold bare names, of the images in the usual folder.
        if not tree.files(found, IMAGE_ENDINGS) and storage.is_folder(inner := os.path.join(found, "images")):
            found = inner
        groups[found] += names
    return {**groups}


def _below(tree: Tree, folder: str) -> dict[str, list[str] | None]:
    """`folder`, or each folder "images" within it, which has labels of its own, and the images elsewhere."""
    inner = {match[0] for below in tree.folders(folder) if (match := re.match(r"(.*/)?images/", below))}
    if not inner:
        return {folder: None}
    groups: dict[str, list[str] | None] = {os.path.join(folder, name[:-1]): None for name in sorted(inner)}
    if rest := [name for name in tree.find(folder, IMAGE_ENDINGS) if not name.startswith((*inner,))]:
        groups[folder] = rest
    return groups
