"""Find the COCO files in a folder, and the images and panoptic PNGs that they name."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.common.folders import NO_SPLIT, split_kind, split_name, split_of
from toolkit.annotations.problems import Problem
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.table import AnnotationTable, Images
from toolkit.io import storage

_COMPANION = re.compile(r"(captions|person_keypoints|stuff|panoptic|image_info)_")


def ground_truth_files(root: str, names: list[str]) -> list[str]:
    """The ground truth among the JSON files `names` below `root`."""
    # COCO's own folder has keypoints, captions and more for the splits that its instances cover.
    instances = {name for name in names if os.path.basename(name).startswith("instances_")}
    covered = {split_kind(_split_of_file(name)) for name in instances}

    def is_further_split(name: str) -> bool:
        kind = split_kind(_split_of_file(name))
        return bool(split_name(kind)) and kind not in covered and "image_info" not in name

    wanted = (name for name in names if not instances or name in instances or is_further_split(name))
    return [name for name in wanted if _lists_images(os.path.join(root, name))]


def passed_over(root: str, names: list[str], files: Sequence[str]) -> tuple[str, ...]:
    """Those of `names` that are not among the `files` that are read, and may be a split nevertheless."""
    others = (name for name in names if name not in files and not _COMPANION.match(os.path.basename(name)))
    return (
        *(n for n in others if split_name(os.path.basename(n)[:-5]) or _lists_images(os.path.join(root, n))),
    )


def split_names(files: Sequence[str]) -> list[str]:
    """A distinct split for each file."""
    splits = [_split_of_file(name) for name in files]
    if len(files) == 1 and not split_name(split_kind(splits[0])):
        return [NO_SPLIT]
    return splits if len(set(splits)) == len(files) else [name[:-5] for name in files]


def _split_of_file(name: str) -> str:
    stem = os.path.basename(name)[:-5]
    if stem.startswith("instances_"):
        return stem.removeprefix("instances_")
    return split_of(os.path.dirname(name)) or split_of(re.sub(r"[_.]", "/", stem)) or stem


def _lists_images(path: str) -> bool:
    with storage.open_binary(path) as file:
        text = file.read(4)
        if b"\0" in text:  # UTF-16 or UTF-32, which the reader is left to judge
            return True
        while b'"images"' not in text and (more := file.read(1 << 16)):
            text = text[-8:] + more
    return b'"images"' in text


def read_split(
    path: str,
    split: str,
    images: str | None,
    fields: Collection[str],
    problems: list[Problem] | None,
    **options: Any,
) -> AnnotationTable:
    """Read one file, and find the folders of the images and PNGs that it names."""
    table = read_coco(path, fields=fields, problems=problems, **options)
    listed = table.images
    if listed.extras is not None and (
        listed.negative is not None or not listed.file_names.data.lengths.all()
    ):
        listed = names_from_urls(listed)
    folder, stem = storage.split(os.path.splitext(storage.absolute(path))[0])
    above = storage.parent(folder)
    split = _split_of_file(f"{stem}.json") if split == NO_SPLIT else split
    if images is None:
        below = ("", "images", "data", "JPEGImages", split, f"images/{split}", stem)
        candidates = [os.path.join(base, name) for base in (folder, above) for name in below]
        candidates += [os.path.join(above, name) for name in (re.sub(r"_\d+$", "", split), "coco")]
    else:
        candidates = [
            os.path.join(images, name) for name in (f"{split}/images", split, f"images/{split}", "")
        ]
    if listed.label_maps is not None:
        own = [os.path.join(base, stem) for base in (folder, above)]
        root = _folder_with(listed.label_maps, [*own, folder]) or own[0]
        paths = Strings.from_rows(name and os.path.join(root, name) for name in listed.label_maps)
        listed = replace(listed, label_maps=paths)
        candidates = [candidate for candidate in candidates if candidate not in own]
    image_root = _folder_with(listed.file_names, candidates)
    if image_root is None and len(listed) and "/" in listed.file_names[0]:
        # The names may begin with folders of the machine that wrote them.
        bare = [name.rpartition("/")[2] for name in listed.file_names]
        if len(set(bare)) == len(bare) and (image_root := _folder_with(Strings.from_rows(bare), candidates)):
            listed = replace(listed, file_names=Strings.from_rows(bare))
    return fill_image_sizes(replace(table, images=listed, image_root=image_root or images))


def _folder_with(names: Strings, candidates: list[str]) -> str | None:
    """The candidate that holds the most of a few of `names`, if it holds any."""
    sample = [names[row] for row in range(0, len(names), len(names) // 8 + 1)]
    counts = {
        storage.absolute(folder): sum(storage.is_file(storage.join(folder, name)) for name in sample)
        for folder in candidates
        if storage.is_folder(folder)
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def names_from_urls(images: Images) -> Images:
    """LVIS names an image by the end of its "coco_url", such as "val2017/000000000139.jpg"."""
    if images.extras is None:
        return images
    urls = (extras.get("coco_url") for extras in images.extras)
    names = (
        "/".join(url.split("/")[-2:])
        if isinstance(url, str) and ("cocodataset.org/" in url or not name)
        else name
        for url, name in zip(urls, images.file_names, strict=True)
    )
    return replace(images, file_names=Strings.from_rows(names))
