"""Find the splits of a YOLO dataset, from a data.yaml, from Darknet's obj.data or from its folders alone."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from toolkit.annotations.columns import Ragged
from toolkit.annotations.formats.common.folders import Tree, find_class_list, nearby
from toolkit.annotations.formats.common.label_files import LabelFiles, image_folders, label_folders
from toolkit.annotations.formats.common.label_texts import find_label_texts
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.interface import Layout
from toolkit.annotations.formats.yolo.config import find_config, read_settings, read_spec, unnamed_classes
from toolkit.annotations.formats.yolo.files import is_split_folder, paired, split_files
from toolkit.annotations.formats.yolo.places import find_places
from toolkit.annotations.formats.yolo.reader import read_yolo
from toolkit.annotations.formats.yolo.rows import YoloSpec
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.utils.errors import InputError

_Finders = Mapping[str, Callable[[], LabelFiles]]


def config_layout(tree: Tree, folder: str, name: str, images: str | None) -> Layout:
    """The splits that a data.yaml or obj.data names. One that only lists classes stands for its folder."""
    config = os.path.join(folder, name)
    settings = read_settings(config)
    spec = read_spec(tree, config, settings)
    places = find_places(tree, config, settings)
    if not places.splits:
        if not (labels := find_label_texts(tree, places.bases[0])):
            raise InputError(f'{config} names no split, such as "train", and no label file lies beside it.')
        return folder_layout(tree, places.bases[0], labels, images, config)
    finders = {split: partial(split_files, tree, places, split, images) for split in places.splits}
    return replace(_layout(config, finders, spec, unnamed_classes(settings)), absent=places.absent)


def folder_layout(
    tree: Tree,
    root: str,
    labels: list[str],
    images: str | None,
    config: str | None = None,
    *,
    unlabelled: bool = True,
) -> Layout:
    """The splits among the `labels` below `root`. The classes come from a config or a list nearby."""
    folders = label_folders(root, labels)
    finders = {
        split: partial(
            paired,
            tree,
            label_root,
            names,
            [*image_folders(label_root, split, images)],
            is_alone=len(folders) == 1 and not is_split_folder(label_root),
            unlabelled=unlabelled,
        )
        for split, (label_root, names) in folders.items()
    }
    below = {parent for name in {name.rpartition("/")[0] for name in labels} for parent in _parents(name)}
    around = [*nearby(root), *(os.path.join(root, name) for name in sorted(below))]
    if not (config := _only_config(tree, root, around, config)):
        return _layout(root, finders, YoloSpec(find_class_list(tree, around)), ())
    settings = read_settings(config)
    return _layout(root, finders, read_spec(tree, config, settings), unnamed_classes(settings))


def _parents(folder: str) -> list[str]:
    parts = folder.split("/") if folder else []
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def _only_config(tree: Tree, root: str, folders: list[str], named: str | None) -> str | None:
    """The config among `folders`. Labels under two that list different classes are not one dataset."""
    others = [folder for folder in folders if not named or folder != storage.parent(named)]
    configs = [os.path.join(folder, name) for folder in others if (name := find_config(tree, folder))]
    configs = [named, *configs] if named else configs
    for other in configs[1:]:
        if read_settings(other).get("names") != read_settings(configs[0]).get("names"):
            raise InputError(f"{root} holds several datasets ({configs[0]} and {other}). Name one config.")
    return next(iter(configs), None)


def _layout(source: str, finders: _Finders, spec: YoloSpec, unnamed: Collection[int]) -> Layout:
    def files_beside(split: str) -> list[LabelFiles]:
        found = []
        for other in finders.keys() - {split}:
            # What is wrong with a split is reported when it is read itself.
            with suppress(InputError):
                found.append(finders[other]())
        return found

    def cells_beside(split: str) -> list[Ragged]:
        reporter = Reporter(source, [])
        return [Rows.parse(files.read(reporter), files.labels).cells for files in files_beside(split)]

    def read(split: str, fields: Collection[str], problems: list[Problem] | None) -> AnnotationTable:
        files = finders[split]()
        if files.stems and not any(files.labels) and not any(any(f.labels) for f in files_beside(split)):
            raise InputError(
                f"{source}: no image of any split has a label file. Those of images/train belong in "
                "labels/train, as .txt files. For annotations in another format, such as masks, name their "
                "folder, or choose the format with --from (format= in Python)."
            )
        table = read_yolo(source, files, spec, partial(cells_beside, split), fields, problems)
        for number in np.intersect1d([*unnamed], table.annotations.category).tolist() if unnamed else ():
            predicate = 'is in the labels, but "names" skips it. Classes count from 0; name every one.'
            Reporter(source, problems).error("missing-category", f"class {number}", predicate)
        return table

    return Layout({split: partial(read, split) for split in finders}, finds_classes=not spec.names)
