"""Cityscapes' folders: gtFine/<split>/<city>, with the images in the same places below leftImg8bit."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from toolkit.annotations.formats.cityscapes.reader import IMAGE_ENDING, POLYGONS_ENDING, read_instances
from toolkit.annotations.formats.interface import Claim, Format, Layout, Reader
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.utils.errors import InputError


class Cityscapes(Format):
    title = "Cityscapes"
    file_kind = "polygons"

    def recognise(self, source: Source) -> Claim | None:
        files = [name for name in source.files(".json") if name.endswith(POLYGONS_ENDING)]
        return Claim(files) if files else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        frames = defaultdict(list)
        for name in files:
            city_dir, stem = storage.split(storage.join(source.root, name.removesuffix(POLYGONS_ENDING)))
            gt_dir, city = storage.split(city_dir)
            frames[gt_dir].append(f"{city}/{stem}")
        splits: dict[str, Reader] = {}
        for gt_dir, own in frames.items():
            if (split := storage.split(gt_dir)[1]) in splits:
                raise InputError(f"{source.path} holds the split {split} twice. Name one gtFine folder.")
            splits[split] = partial(_read_split, gt_dir, own, _image_dir(gt_dir, own, source.images))
        return Layout(splits)


def _image_dir(gt_dir: str, frames: list[str], images: str | None) -> str | None:
    if images is None:
        # The two archives may be unpacked together, or each into a folder of its own name.
        folders = ["leftImg8bit".join(gt_dir.rsplit("gtFine", count)) for count in (1, 2)]
    else:
        split = storage.split(gt_dir)[1]
        folders = [storage.join(images, f"leftImg8bit/{split}"), storage.join(images, split)]
    for folder in folders:
        if any(storage.is_file(storage.join(folder, frame + IMAGE_ENDING)) for frame in frames):
            return folder
    return images


def _read_split(
    gt_dir: str,
    frames: list[str],
    image_dir: str | None,
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    table = read_instances(gt_dir, frames, image_dir, problems)
    return (
        table if "masks" in fields else replace(table, annotations=replace(table.annotations, polygons=None))
    )
