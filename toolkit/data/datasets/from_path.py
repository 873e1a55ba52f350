"""Register a dataset from its path, whatever the format."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from toolkit.annotations.classes import describe_difference
from toolkit.annotations.dataset import (
    as_path,
    choose_split,
    find_layout,
    find_splits,
    read_splits,
    shared_classes,
)
from toolkit.annotations.formats.common.folders import NO_SPLIT, split_name
from toolkit.annotations.frames import settle_frame
from toolkit.annotations.keypoints import keypoint_layouts
from toolkit.annotations.stored.keeping import stored
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog, TableSource
from toolkit.data.datasets.builtin_meta import COCO_PERSON_KEYPOINT_NAMES, KEYPOINT_CONNECTION_RULES
from toolkit.data.datasets.class_numbers import number_classes
from toolkit.data.datasets.coco_panoptic import PanopticDataset, describe_segments
from toolkit.data.datasets.registrations import remembered
from toolkit.data.records.preparing import load_table_with
from toolkit.data.records.table_dataset import TableDataset
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

_EDGE_COLOR = (102, 204, 255)


@remembered("path", "images")
def register_dataset(
    name: str,
    path: StrPath,
    images: StrPath | None = None,
    *,
    split: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    extra_annotation_keys: Sequence[str] = (),
    format: str | None = None,
    options: Mapping[str, str] | None = None,
) -> list[str]:
    """Register what `toolkit.annotations.read_dataset` reads. The annotations are read on first use.

    Without a `split`, each split that `path` has is also registered, as `name + "_" + split`. They all get
    one numbering of the classes: the training split's, followed by the classes that only other splits have.

    Args:
        metadata: with `thing_classes`, classes are numbered in that order, by name.
        extra_annotation_keys: as for `load_coco_json`.
        format, options: as for `read_dataset`.

    Returns:
        The names that can be loaded.
    """
    storage.keep_pipe(path := as_path(path))
    layout = find_splits(path, images, format=format, options=options)
    splits: dict[str, str | None] = {name: None if split is None else choose_split(layout, split, path)}
    if split is None:
        splits |= {
            f"{name}_{found}": found for found in layout.splits if found != NO_SPLIT or len(layout.splits) > 1
        }
        for absent, place in layout.absent:
            logger.warning("%s: the split %s is not registered, as %s is not there.", path, absent, place)
    # The working directory may be another when the dataset is loaded.
    path, images = storage.absolute(path), images and storage.absolute(images)
    reading = {"path": path, "images": images, "format": format, "options": dict(options or {})}
    for dataset, chosen in splits.items():
        source = partial(_load, dataset, reading, chosen, tuple(extra_annotation_keys))
        DatasetCatalog.register(dataset, TableSource(source))
        MetadataCatalog.get(dataset).set(**(metadata or {}))
    return [name] if split is not None or len(layout.splits) == 1 else [*splits][1:]


def _read(
    name: str, reading: dict[str, Any], split: str | None, with_extras: bool
) -> tuple[AnnotationTable, dict[str, Any]]:
    """The table of one split, and what its layout says about it. Only an error depends on `name`."""
    layout, path = find_layout(**reading), reading["path"]
    if split is None and len(layout.splits) > 1:
        known = ", ".join(f"{name}_{each}" for each in layout.splits)
        raise InputError(
            f"{path} has several splits. Use one of the datasets {known}, or choose with --split."
        )
    split = choose_split(layout, split, path)
    is_semantic = layout.format.semantic
    extras = ("extras",) if with_extras else layout.format.image_fields
    table = read_splits(layout, [split], () if is_semantic else ("masks", "keypoints", *extras))[split]
    if has_others := len(layout.splits) > 1:
        table = settle_frame(table, (read((), []) for other, read in layout.splits.items() if other != split))
    return table, {
        "split": split,
        "is_semantic": is_semantic,
        "others_list_classes": has_others and layout.separate,
        "metadata": layout.format.metadata(table),
    }


def _load(name: str, reading: dict[str, Any], split: str | None, extra_keys: tuple[str, ...]) -> TableDataset:
    arguments = reading, split, bool(extra_keys)
    table, facts = load_table_with(["path", *arguments], partial(_read, name, *arguments))
    metadata = MetadataCatalog.get(name)
    if table.image_root is None:
        logger.warning(
            "The images of %s were not found. Name their folder with --images (images= in Python).",
            table.source,
        )
    _fill(metadata, image_root=table.image_root)

    if facts["is_semantic"]:
        names = [*table.categories.names]
        _fill(
            metadata,
            stuff_classes=names,
            ignore_label=255 if len(names) < 256 else 65535,
            evaluator_type="sem_seg",
        )
        return TableDataset(table, table.categories.ids)
    if (label_maps := table.images.label_maps) is not None:
        paths = {"panoptic_json": table.source, "panoptic_root": storage.parent(max(label_maps))}
        _fill(
            metadata,
            **describe_segments(table),
            **paths,
            evaluator_type="coco_panoptic_seg",
            ignore_label=255,
            label_divisor=1000,
        )
        return PanopticDataset.of(table, "", metadata.as_dict())

    if metadata.get("thing_classes") is None:
        classes = [*table.categories.names]
        if facts["others_list_classes"]:
            classes = stored(
                ["classes", *arguments, classes],
                lambda: shared_classes(find_layout(**reading), {facts["split"]: table}),
            )
        _require_classes_of_siblings(name, classes)
        metadata.thing_classes = classes
    _fill(metadata, **facts["metadata"])
    _fill(
        metadata,
        **_keypoint_metadata(table, metadata),
        evaluator_type="coco" if table.images.negative is None else "lvis",
    )
    table, class_ids = number_classes(table, metadata)
    return TableDataset(table, class_ids, extra_keys)


def check_same_classes(names: Sequence[str]) -> None:
    """Raise an error that shows the difference, unless these datasets number their classes alike.

    A dataset whose metadata has no classes yet is passed over, so load them first.
    """
    for key in ("thing_classes", "stuff_classes"):
        known = {name: [*classes] for name in names if (classes := MetadataCatalog.get(name).get(key))}
        for (first, one), (second, other) in combinations(known.items(), 2):
            _require_same(first, one, second, other)


def _require_same(first: str, one: list[str], second: str, other: list[str]) -> None:
    if one != other:
        raise InputError(
            f"The datasets {first!r} and {second!r} number their classes differently. "
            f"{describe_difference(one, other, repr(first), repr(second))} "
            'Register both with the same list, as metadata={"thing_classes": [...]}.'
        )


def _require_classes_of_siblings(name: str, classes: list[str]) -> None:
    """Datasets such as "birds_train" and "birds_val" are splits of one, though registered apart."""
    stem, _, ending = name.rpartition("_")
    if not split_name(ending):
        return
    for other in MetadataCatalog.list():
        other_stem, _, other_ending = other.rpartition("_")
        if (
            other_stem == stem
            and split_name(other_ending)
            and (known := MetadataCatalog.get(other).get("thing_classes"))
        ):
            _require_same(other, [*known], name, classes)


def _fill(metadata: Metadata, **values: Any) -> None:
    """Set what the user has not."""
    metadata.set(
        **{key: value for key, value in values.items() if value is not None and metadata.get(key) is None}
    )


def _keypoint_metadata(table: AnnotationTable, metadata: Metadata) -> dict[str, Any]:
    """The keypoints' names, which a flip exchanges and which are drawn joined, if the classes share them."""
    layouts = [*keypoint_layouts(table).values()]
    if not layouts or any(other.names != layouts[0].names for other in layouts):
        return {}
    layout = layouts[0]
    names = metadata.get("keypoint_names", layout.names)
    if len(names) != len(layout.names):
        return {}
    pairs = [(names[i], names[to]) for i, to in enumerate(layout.flip_idx or ()) if i < to]
    rules = [(names[one], names[other], _EDGE_COLOR) for one, other in layout.skeleton]
    return {
        "keypoint_names": names,
        "keypoint_flip_map": pairs if layout.flip_idx else None,
        "keypoint_connection_rules": KEYPOINT_CONNECTION_RULES
        if (*names,) == COCO_PERSON_KEYPOINT_NAMES
        else rules,
    }
