"""Read folders of semantic label maps, and the masks in the PNGs of a panoptic dataset."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.classes import numbered_categories
from toolkit.annotations.columns import Rles, Strings
from toolkit.annotations.formats.common.folders import (
    find_class_list,
    is_label_folder,
    nearby,
)
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    paired_splits,
)
from toolkit.annotations.formats.interface import Claim, Evidence, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io.headers import read_sizes
from toolkit.io.images import are_binary_masks, read_label_map, read_segment_ids
from toolkit.io.pixel_rules import PixelRules, rules_in_force
from toolkit.utils.arrays import distinct_labels
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads


class LabelMaps(Format):
    title = "label maps"
    file_kind = "as PNG"
    semantic = True

    def recognise(self, source: Source) -> Claim | None:
        """The PNGs in a folder such as "annotations", else all, if the first is a label map."""
        pngs = source.files(".png")
        folders = {name.rpartition("/")[0] for name in pngs}
        if named := {folder for folder in folders if any(map(is_label_folder, folder.split("/")))}:
            return Claim([name for name in pngs if name.rpartition("/")[0] in named], Evidence.LIKELY)
        if pngs:
            with suppress(InputError, OSError):
                read_label_map(source.locate(pngs[0]))
                return Claim(pngs, Evidence.LIKELY)
        return None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        root, tree = source.root, source.tree
        tops = sorted(filter(is_label_folder, {name.partition("/")[0] for name in files if "/" in name}))
        if len(tops) > 1:
            raise InputError(f"{root} has several folders of label maps ({', '.join(tops)}). Name one.")
        names = find_class_list(tree, nearby(root), background=True)
        paired = paired_splits(source, files, beside=False)
        splits = {split: partial(_read_label_maps, root, some, names) for split, some in paired.items()}
        return Layout(splits, finds_classes=names is None)


def _read_label_maps(
    source: str,
    files: LabelFiles,
    names: Sequence[str] | None,
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    """One split. With "masks" in `fields`, each class of each map is an annotation. 255 is unlabelled."""
    reporter = files.reporter(source, problems)
    paths = [os.path.join(files.label_root, name) for name in files.labels]
    image: list[int] = []
    classes: list[int] = []
    masks: list[dict[str, Any]] = []
    rules = rules_in_force()
    if rules.binary_masks is None and len(names or ()) <= 2 and are_binary_masks(paths):
        rules = replace(rules, binary_masks=True)
    if rules.binary_masks and names is not None and len(names) == 1:
        raise InputError(
            f"{source}: black and white masks have two classes, but only {names[0]!r} is listed. "
            "List the background first, and then the object."
        )
    if "masks" in fields or names is None:
        found = map_in_threads(
            partial(_regions, rules=rules, keep_255=len(names or ()) > 255, encode="masks" in fields), paths
        )
        for row, regions in enumerate(found):
            if isinstance(regions, Exception):
                reporter.error("unreadable-label", "", str(regions))
            elif names is not None and (largest := max(regions, default=0)) >= len(names):
                predicate = (
                    f"has the value {largest}, but {len(names)} classes are listed, from 0. List every class."
                )
                reporter.error("missing-category", files.labels[row], predicate)
            else:
                image += [row] * len(regions)
                classes += regions
                masks += filter(None, regions.values())
    categories = numbered_categories(names or [str(value) for value in range(max(classes, default=-1) + 1)])
    rles, count = Rles.from_rows(masks), len(masks)
    annotations = Annotations(
        np.array(image[:count], np.int32),
        np.array(classes[:count], np.int32),
        rle.to_bbox(rles),
        areas=rle.area(rles).astype(np.float64),
        iscrowd=np.zeros(count, bool),
        ids=np.arange(1, count + 1),
        rles=rles,
    )
    images = replace(
        files.table_images(files.image_names(), read_sizes(paths)), label_maps=Strings.from_rows(paths)
    )
    return AnnotationTable(
        images, categories, annotations, source, files.image_root, {}, reporter.notes, pixel_rules=rules
    )


def _regions(
    path: str, *, rules: PixelRules, keep_255: bool, encode: bool
) -> dict[int, dict[str, Any] | None] | Exception:
    """The values in a label map, each with its RLE if asked, or why the file cannot be read."""
    try:
        labels = read_label_map(path, rules=rules)
    except (OSError, InputError) as error:
        return error
    values = distinct_labels(labels)
    unlabelled = 255 if labels.dtype == np.uint8 and not keep_255 else 65535
    return {
        v: rle.encode(labels == v) if encode else None for v in values if 0 <= v < 65536 and v != unlabelled
    }


def with_segment_masks(table: AnnotationTable) -> AnnotationTable:
    """A panoptic `table`, whose `label_maps` are paths, with the RLE of each segment."""
    label_maps, ids = table.images.label_maps, table.annotations.ids
    if label_maps is None or ids is None or table.annotations.rles is not None:
        return table
    masks: list[dict[str, Any] | None] = [None] * len(ids)

    def encode(image: int) -> None:
        if len(rows := table.by_image[image]):
            segments = read_segment_ids(label_maps[image], rules=table.pixel_rules)
            for row in rows.tolist():
                masks[row] = rle.encode(segments == ids[row])

    map_in_threads(encode, range(len(table.images)))
    return replace(table, annotations=replace(table.annotations, rles=Rles.from_rows(masks)))
