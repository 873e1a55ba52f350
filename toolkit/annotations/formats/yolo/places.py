"""Where the paths in a YOLO config lead, on this machine."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from toolkit.annotations.formats.common.folders import Tree, split_name, split_of
from toolkit.io import storage
from toolkit.utils.errors import InputError

_IMAGES_IN_PATH = re.compile(r"(.*)/(?:[Ii]mages|JPEGImages)(?=/|$)")
_OTHER_MACHINE = re.compile(r"/|~|\.\./|[A-Za-z]:/")


class Places(NamedTuple):
    """What a config lists.

    Attributes:
        bases: the dataset's folder, then the config's.
        splits: for each split that is there, its folders of images and its files that list images.
        absent: each other split, with a path of it that is not there.
    """

    bases: list[str]
    splits: dict[str, list[str]]
    absent: tuple[tuple[str, str], ...]


def find_places(tree: Tree, config: str, settings: dict[str, Any]) -> Places:
    """Find the splits of a config. They all count from one folder, so they are of one dataset.

    That folder is the config's `path`. It is looked for beside the config and in "datasets" there, then in
    the working folder, TOOLKIT_DATASETS and Ultralytics' `datasets_dir`. Last, the dataset may have moved
    with its config, so paths may begin with folders of the machine that wrote it. A split that is not there
    is reported, and never replaced by another folder.

    Raises:
        InputError: if it lists splits and none is there, or its `path` fits two datasets.
    """
    listed = {
        key: [*map(slashed, value if isinstance(value, list) else [value])] for key, value in settings.items()
    }
    announced = {key: entries for key, entries in listed.items() if split_name(key)}
    every = [*dict.fromkeys(entry for entries in announced.values() for entry in entries)]
    base = _dataset_folder(config, slashed(settings.get("path", "")), every)
    found = _resolve_all(tree, every, base)
    splits, absent = {}, []
    for key, entries in listed.items():
        if key in announced:
            if missing := [entry for entry in entries if entry not in found]:
                absent.append((key, missing[0]))
            else:
                splits[key] = [found[entry] for entry in entries]
        elif key != "path" and announced and all(_is_image_folder(base, entry) for entry in entries):
            # A further split under a name of the user's own, such as "night: images/night".
            splits[key] = [_path(base, entry) for entry in entries]
    if absent and not splits:
        raise InputError(
            f"{config}: none of its splits is there, as {_path(base, absent[0][1])} should be for "
            f'{absent[0][0]}. Correct that or "path", or name the folder of the labels.'
        )
    return Places([base, storage.parent(config)], splits, tuple(absent))


def label_folder(tree: Tree, image_folder: str) -> str:
    """The last "images" of a path becomes "labels", unless the labels lie among the images."""
    there = [*filter(storage.is_folder, _label_folders(image_folder))]
    filled = (folder for folder in [*there, image_folder] if tree.find(folder, ".txt"))
    return next(filled, there[0] if there else image_folder)


def locate(tree: Tree, entry: str, bases: Sequence[str]) -> str | None:
    """Where a path leads from the first of `bases` that has it, if need be without its first folders."""
    split = split_of("/".join(entry.rstrip("/").split("/")[-2:]))
    for skipped, tail in enumerate(tails(entry)):
        # Shortening "valid/images" to "images" would find another split.
        if split and not split_of(tail):
            break
        for base in bases:
            place = _existing(path := _path(base, tail))
            # Shortening "holdout/images" to "images" may find the folder of all splits.
            if place and not (skipped and any(map(split_name, tree.entries(place)[1]))):
                return path
    return None


def tails(path: str) -> list[str]:
    """`path`, and what is left as one folder after another is taken from its start."""
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[skipped:]) for skipped in range(len(parts))]


def slashed(path: Any) -> str:
    return path.replace("\\", "/") if isinstance(path, str) else "?"


def _dataset_folder(config: str, path: str, entries: list[str]) -> str:
    """The folder that `path` means: the nearest to the config that holds any of `entries`."""
    folder = storage.parent(config)
    if not path:
        return folder
    relative = [entry for entry in entries if not os.path.isabs(entry)]
    for candidates in _candidates(folder, path):
        holding = {
            os.path.realpath(base): base
            for base in candidates
            if any(_existing(_path(base, entry)) for entry in relative)
        }
        if len(holding) > 1:
            raise InputError(
                f'{config}: its "path" fits both {" and ".join(holding.values())}. Write the whole path.'
            )
        if holding:
            return next(iter(holding.values()))
    return named if storage.is_folder(named := _path(folder, path)) and named.startswith(folder) else folder


def _candidates(folder: str, path: str) -> Iterator[list[str]]:
    yield [_path(folder, path), _path(folder, os.path.join("datasets", path))]
    if storage.split(folder)[1] == os.path.basename(path.rstrip("/")):
        yield [folder]
    if storage.is_local(folder):
        roots = (os.getcwd(), "datasets", os.environ.get("TOOLKIT_DATASETS"), _ultralytics_datasets())
        yield [*(_path(root, path) for root in roots if root), folder]
    # The dataset was moved, with the config beside or inside it.
    yield from ([_path(folder, tail)] for tail in [*tails(path)[1:], ""])


def _ultralytics_datasets() -> str | None:
    """The folder in which Ultralytics keeps datasets, by its settings."""
    usual = {"win32": "~/AppData/Roaming", "darwin": "~/Library/Application Support"}.get(sys.platform)
    home = os.environ.get("YOLO_CONFIG_DIR") or usual or os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    try:
        settings = storage.read_bytes(os.path.join(os.path.expanduser(home), "Ultralytics", "settings.json"))
        return str(json.loads(settings)["datasets_dir"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _resolve_all(tree: Tree, entries: list[str], base: str) -> dict[str, str]:
    """The path of each entry that is there. One that had to be shortened never overlaps another."""
    exact = {entry: _path(base, entry) for entry in entries if _existing(_path(base, entry))}
    # Once one relative path is right as it stands, the others lack no more than their files.
    is_anchored = not all(map(_OTHER_MACHINE.match, exact))
    shortened = {
        entry: path
        for entry in entries
        if entry not in exact
        and (_OTHER_MACHINE.match(entry) or not is_anchored)
        and (path := locate(tree, entry, [base]))
    }
    found = exact | shortened
    return exact | {
        entry: path
        for entry, path in shortened.items()
        if not _overlaps(path, (found[other] for other in found if _path(base, other) != _path(base, entry)))
    }


def _is_image_folder(base: str, entry: str) -> bool:
    parts = entry.strip("/").split("/")
    return (
        len(parts) > 1 and "images" in parts and "://" not in entry and storage.is_folder(_path(base, entry))
    )


def _overlaps(path: str, others: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/") for other in others)


def _path(base: str, entry: str) -> str:
    return storage.absolute(storage.join(base, os.path.expanduser(entry)))


def _existing(path: str) -> str | None:
    """`path` or its folder of labels, if either is there."""
    return next(filter(storage.exists, [path, *_label_folders(path)]), None)


def _label_folders(image_folder: str) -> list[str]:
    if not _IMAGES_IN_PATH.match(image_folder):
        return []
    return [_IMAGES_IN_PATH.sub(rf"\1/{name}", image_folder) for name in ("labels", "Labels", "labelTxt")]
