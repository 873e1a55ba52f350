"""Tell which format a folder, a config or a single label file holds."""

import os
from collections.abc import Collection

from toolkit.annotations.formats.coco.files import coco_layout, find_coco_files
from toolkit.annotations.formats.common.class_results import CLASS_FILE, read_class_results
from toolkit.annotations.formats.common.folders import NO_SPLIT, Layout, Tree, split_name
from toolkit.annotations.formats.dota import dota_layout, looks_like_dota
from toolkit.annotations.formats.voc.reader import voc_layout
from toolkit.annotations.formats.yolo.layout import (
    config_layout,
    find_config,
    find_label_texts,
    folder_layout,
    starts_with_row,
)
from toolkit.annotations.formats.yolo.reader import read_yolo_predictions
from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError


def detect_layout(path: str, images: str | None) -> Layout:
    """The layout at `path`, which is anything but a COCO file."""
    if not os.path.exists(path):
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    tree, root = Tree(), os.path.abspath(path)
    if os.path.isdir(root):
        return _folder_layout(tree, root, images)
    folder, name = os.path.split(root)
    ending = name.lower().rpartition(".")[2]
    if ending in ("yaml", "yml", "data"):
        return config_layout(tree, root, images)
    if ending == "xml":
        return voc_layout(tree, folder, [name], images)
    if ending == "names" or name.lower() in ("classes.txt", "labelmap.txt"):
        return _folder_layout(tree, folder, images)
    if _first_rows(folder, [name]).lstrip().startswith((b"{", b"[")):
        return coco_layout({NO_SPLIT: path}, images)
    return _text_layout(tree, folder, [name], images, whole_folder=False)


def read_text_predictions(
    path: str, ground_truth: AnnotationTable, fields: Collection[str]
) -> AnnotationTable:
    """Read a folder of predictions, or one of its files."""
    if os.path.isdir(path):
        tree = Tree()
        folder, names = path, find_label_texts(tree, path)
        if not names and tree.entries(path)[0]:
            raise InputError(
                f"{path} holds no predictions as .txt files. For COCO results, name the JSON file."
            )
    else:
        folder, names = os.path.dirname(path) or ".", [os.path.basename(path)]
    if names and all(map(CLASS_FILE.fullmatch, names)):
        return read_class_results(folder, names, ground_truth)
    return read_yolo_predictions(folder, names, ground_truth, fields)


def _folder_layout(tree: Tree, root: str, images: str | None) -> Layout:
    # Archives often unpack into a folder within a folder.
    while not (entries := tree.entries(root))[0] and len(entries[1]) == 1 and not split_name(entries[1][0]):
        root = os.path.join(root, entries[1][0])
    if config := find_config(tree, root):
        return config_layout(tree, config, images)
    coco = find_coco_files(root, tree.find(root, ".json"))
    xml = [name for name in tree.find(root, ".xml") if not _is_sidecar(root, name)]
    texts = find_label_texts(tree, root)
    challenges = sorted(
        {name.partition("ImageSets/")[0] for name in tree.find(root, ".txt") if "ImageSets/Main/" in name}
    )
    if xml and len(challenges) > 1:
        raise InputError(f"{root} holds several VOC datasets ({', '.join(challenges)}). Name one of them.")
    if xml and any(challenges):
        return _folder_layout(tree, os.path.join(root, challenges[0][:-1]), images)
    start = _first_rows(root, texts)
    has_rows = bool(start) and starts_with_row(start)
    found = {"COCO JSON": [*coco.values()], "Pascal VOC XML": xml, "text labels": texts if has_rows else []}
    if sum(map(bool, found.values())) > 1:
        kinds = " and ".join(
            f"{kind} ({os.path.join(root, names[0])})" for kind, names in found.items() if names
        )
        raise InputError(f"{root} holds {kinds}. Name the JSON file, or a folder that holds one kind only.")
    if coco:
        return coco_layout(coco, images)
    if xml:
        return voc_layout(tree, root, xml, images)
    if has_rows or (texts and not start):
        return _text_layout(tree, root, texts, images, whole_folder=True)
    if pngs := tree.find(root, ".png"):
        from toolkit.annotations.formats.label_maps import label_map_layout

        if layout := label_map_layout(tree, root, pngs, images):
            return layout
    if texts:
        return _text_layout(tree, root, texts, images, whole_folder=True)
    if others := tree.find(root, ".json"):
        # The reader says what is wrong with it.
        return coco_layout({NO_SPLIT: os.path.join(root, others[0])}, images)
    raise InputError(
        f"{root}: no annotations were found. A dataset has COCO JSON, Pascal VOC XML, "
        "YOLO or DOTA text files, "
        "or PNG label maps. Check the path."
    )


def _is_sidecar(root: str, name: str) -> bool:
    """GDAL leaves "a.tif.aux.xml" beside aerial images, but "a.aux.jpg" has its labels under such a name."""
    return name.lower().endswith(".aux.xml") and b"<annotation" not in _first_rows(root, [name])


def _text_layout(
    tree: Tree, root: str, labels: list[str], images: str | None, *, whole_folder: bool
) -> Layout:
    if looks_like_dota(_first_rows(root, labels)):
        return dota_layout(tree, root, labels, images)
    return folder_layout(tree, root, labels, images, unlabelled=whole_folder)


def _first_rows(root: str, labels: list[str]) -> bytes:
    """The start of the first label file that is not blank."""
    for name in labels:
        with open(os.path.join(root, name), "rb") as file:
            if start := file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip():
                return start
    return b""
