"""Find the splits of a YOLO dataset, from a data.yaml, from Darknet's obj.data or from its folders alone."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from toolkit.annotations.columns import Ragged
from toolkit.annotations.formats.common.folders import (
    Tree,
    find_class_list,
    nearby,
    read_lines,
    split_name,
    split_of,
)
from toolkit.annotations.formats.common.label_files import (
    LabelFiles,
    image_folders,
    join,
    label_folders,
    pair,
    pair_with_best,
)
from toolkit.annotations.formats.common.label_texts import find_label_texts
from toolkit.annotations.formats.common.text_rows import Rows
from toolkit.annotations.formats.interface import Layout
from toolkit.annotations.formats.yolo.reader import MAX_CLASSES, read_yolo
from toolkit.annotations.formats.yolo.rows import YoloSpec
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.utils.errors import InputError

CONFIG_ENDINGS = (".yaml", ".yml", ".data")
SIZES_FILE = "image_sizes.json"
"""In a folder of labels, `{image name: [width, height]}` for images that cannot tell their own size."""

_CLASSES_KEY = re.compile(rb"""(^|[\r\n"']|^\xef\xbb\xbf)(names|nc)["']?\s*[:=]""")


def find_config(tree: Tree, folder: str) -> str | None:
    """The name of the data.yaml or obj.data in `folder`, whatever it is."""
    names = tree.files(folder, CONFIG_ENDINGS)
    if "data.yaml" in names:
        return "data.yaml"
    configs = [name for name in names if _CLASSES_KEY.search(storage.read_bytes(os.path.join(folder, name)))]
    if len(configs) > 1:
        raise InputError(f"{folder} has several YOLO configs ({', '.join(configs)}). Name one.")
    return next(iter(configs), None)


def config_layout(tree: Tree, folder: str, name: str, images: str | None) -> Layout:
    """The splits that a data.yaml or obj.data names. If none of them is there, those of its folder."""
    config = os.path.join(folder, name)
    settings = _read_settings(config)
    spec = _spec(tree, config, settings)
    bases = [os.path.join(folder, _slashed(settings.get("path") or "")), folder]
    finders: dict[str, Callable[[], LabelFiles]] = {}
    absent = []
    for split, value in settings.items():
        if not split_name(split) or value in ("", "null", "~"):
            continue
        entries = [_slashed(entry) for entry in (value if isinstance(value, list) else [value])]
        found = [_resolve(entry, bases) for entry in entries]
        if None in found:
            absent.append((split, entries[found.index(None)]))
        elif found:
            finders[split] = partial(_entry_files, tree, [*filter(None, found)], bases, split, images)
    if not finders:
        return folder_layout(tree, folder, find_label_texts(tree, folder), images, spec)
    return replace(_layout(config, finders, spec), absent=tuple(absent))


def folder_layout(
    tree: Tree,
    root: str,
    labels: list[str],
    images: str | None,
    spec: YoloSpec | None = None,
    *,
    unlabelled: bool = True,
) -> Layout:
    """The splits among the `labels` below `root`. The classes come from a config or a list nearby."""
    if not labels:
        raise InputError(
            f"{root}: none of the splits that its config names is there, and neither is any label file."
        )
    folders = label_folders(root, labels)
    places = [place for label_root, _ in folders.values() for place in nearby(label_root)] + nearby(root)
    if spec is None:
        configs = (os.path.join(place, name) for place in places if (name := find_config(tree, place)))
        config = next(configs, None)
        spec = (
            _spec(tree, config, _read_settings(config)) if config else YoloSpec(find_class_list(tree, places))
        )
    finders: dict[str, Callable[[], LabelFiles]] = {
        split: partial(
            _paired, tree, label_root, names, [*image_folders(label_root, split, images)], unlabelled
        )
        for split, (label_root, names) in folders.items()
    }
    return _layout(root, finders, spec)


def _layout(source: str, finders: Mapping[str, Callable[[], LabelFiles]], spec: YoloSpec) -> Layout:
    def cells_beside(split: str) -> list[Ragged]:
        found = []
        for other in finders.keys() - {split}:
            # What is wrong with a split is reported when it is read itself.
            with suppress(InputError):
                files = finders[other]()
                found.append(Rows.parse(files.read(Reporter(source, [])), files.labels).cells)
        return found

    def read(split: str, fields: Collection[str], problems: list[Problem] | None) -> AnnotationTable:
        return read_yolo(source, finders[split](), spec, partial(cells_beside, split), fields, problems)

    return Layout({split: partial(read, split) for split in finders}, finds_classes=not spec.names)


def _paired(
    tree: Tree, label_root: str, labels: list[str], candidates: list[str], unlabelled: bool = True
) -> LabelFiles:
    files = pair_with_best(tree, label_root, labels, candidates, unlabelled=unlabelled)
    path = os.path.join(label_root, SIZES_FILE)
    if not storage.is_file(path):
        return files
    try:
        sizes = {name: (int(h), int(w)) for name, (w, h) in json.loads(storage.read_bytes(path)).items()}
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path}: this is not a JSON object of [width, height] pairs. Remove it.") from None
    names = sorted({*filter(None, files.images), *sizes})
    return replace(
        pair(label_root, labels, files.image_root, names, unlabelled=unlabelled), recorded_sizes=sizes
    )


def _entry_files(
    tree: Tree, entries: list[str], bases: list[str], split: str, images: str | None
) -> LabelFiles:
    """The files of a split whose `entries` are folders of images, or text files that list images."""

    def in_folder(folder: str) -> LabelFiles:
        if storage.is_folder(inner := os.path.join(folder, "images")):
            folder = inner
        label_root = _label_folder(folder)
        candidates = [folder] if images is None else [*image_folders(label_root, split, images)]
        return _paired(tree, label_root, find_label_texts(tree, label_root), candidates)

    parts = []
    for entry in entries:
        if not storage.is_file(entry):
            parts.append(in_folder(entry))
            continue
        listed = defaultdict(list)
        for line in read_lines(entry):
            folder, _, name = _slashed(line).rpartition("/")
            listed[folder].append(name)
        for folder, names in listed.items():
            if not (found := _resolve(folder, [storage.parent(entry), *bases])):
                raise InputError(f"{entry} lists images in {folder}, which is not there. Correct the paths.")
            parts.append(in_folder(found).only(names))
    return join(parts) if parts else LabelFiles(bases[-1], None, [], [], [])


def _label_folder(image_folder: str) -> str:
    """The last "images" of a path becomes "labels", unless the labels lie among the images."""
    swapped = (
        re.sub(r"(.*)/([Ii]mages|JPEGImages)(?=/|$)", rf"\1/{name}", image_folder)
        for name in ("labels", "Labels")
    )
    return next(filter(storage.is_folder, swapped), image_folder)


def _resolve(entry: str, bases: list[str]) -> str | None:
    """Where a path of a config leads. It may begin with folders of the machine that wrote it."""
    parts = entry.rstrip("/").split("/")
    tails = ["/".join(parts[skipped:]) for skipped in range(len(parts))]
    split = split_of("/".join(parts[-2:]))
    for tail in tails:
        # Shortening "valid/images" to "images" would find another split.
        if split and not split_of(tail):
            break
        for base in bases:
            place = _label_folder(path := storage.absolute(os.path.join(base, tail)))
            # Shortening "holdout/images" to "images" may find the folder of all splits.
            holds_splits = tail != tails[0] and any(map(split_name, chain(*Tree().entries(place))))
            if storage.exists(place) and not holds_splits:
                return path
    return None


def _slashed(path: Any) -> str:
    return path.replace("\\", "/") if isinstance(path, str) else "?"


def _read_settings(config: str) -> dict[str, Any]:
    """A config's values, in which every scalar is a string."""
    if config.lower().endswith(".data"):
        pairs = (line.partition("=") for line in read_lines(config))
        return {key.strip(): value.strip() for key, _, value in pairs}
    import yaml

    class Loader(yaml.composer.Composer, yaml.CBaseLoader):
        """It builds no objects, and a class named "no" or "007" keeps its name.

        libyaml parses, but its composer would overflow the stack where Python's raises an error.
        """

        def __init__(self, stream: bytes) -> None:
            yaml.CBaseLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)

    try:
        settings = yaml.load(storage.read_bytes(config), Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{config}: this is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(settings, dict):
        raise InputError(f'{config}: this is not a YOLO config, which has the keys "train" and "names".')
    return settings


def _spec(tree: Tree, config: str, settings: dict[str, Any]) -> YoloSpec:
    def setting(key: str, parse: Callable[[Any], Any], example: str) -> Any:
        try:
            return parse(settings[key]) if settings.get(key) else None
        except (ValueError, TypeError, AttributeError):
            raise InputError(
                f'{config}: "{key}" cannot be understood. Write it like `{key}: {example}`.'
            ) from None

    folder = storage.parent(config)
    if isinstance(settings.get("names", ""), str):
        path = settings.get("names") and _resolve(_slashed(settings["names"]), [folder])
        names = read_lines(path) if path else find_class_list(tree, [folder])
    else:
        names = setting("names", _names, "[cat, dog]")
    task = setting("task", str.lower, "obb")
    return YoloSpec(
        names or setting("nc", lambda count: [*map(str, range(_number(count)))], "2"),
        task if task in ("segment", "obb", "pose") else None,
        setting("kpt_shape", _keypoint_shape, "[17, 3]"),
        setting("kpt_names", lambda lists: {int(n): _names(lists[n]) for n in lists}, "{0: [head, tail]}")
        or {},
        setting("flip_idx", lambda indices: [*map(int, indices)], "[0, 2, 1]"),
    )


def _names(value: list[str] | dict[str, str]) -> list[str]:
    if isinstance(value, dict):
        name_of = {_number(number): name for number, name in value.items()}
        value = [name_of.get(number, str(number)) for number in range(max(name_of) + 1)]
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise TypeError
    return value


def _keypoint_shape(value: list[str]) -> tuple[int, int]:
    count, dimensions = map(_number, value)
    if not count or dimensions not in (2, 3):
        raise ValueError
    return count, dimensions


def _number(text: str) -> int:
    if not 0 <= (number := int(text)) <= MAX_CLASSES:
        raise ValueError
    return number
