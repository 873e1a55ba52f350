"""Find one's way in a dataset's folder: its files, its splits and its list of classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from toolkit.annotations.formats.common.class_lists import is_class_list, read_class_list
from toolkit.io import storage
from toolkit.utils.errors import InputError

IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".jp2", ".ppm", ".pgm"),
)
NO_SPLIT = "default"

_SPLIT = re.compile(
    r"(?:obj_)?((?:trainval|train(?:ing)?|(?:mini)?val(?:id(?:ation)?)?|test(?:ing|[-_]dev)?|eval|holdout)"
    r"[-_]?\d*)(?:_data)?"
)


class Tree:
    """Lists folders, each of them once. Hidden files and the litter of macOS archives are left out."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[list[str], list[str]]] = {}
        self._endings: dict[str, set[str]] = {}
        self._walked: dict[str, dict[str, str]] = {}

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of the files and of the folders in `folder`, which need not exist."""
        if folder not in self._listed:
            files, folders = storage.entries(folder) if storage.is_folder(folder) else ([], [])
            self._listed[folder] = (
                [name for name in files if name[0] != "."],
                [name for name in folders if name[0] != "." and name != "__MACOSX"],
            )
        return self._listed[folder]

    def files(self, folder: str, endings: str | tuple[str, ...]) -> list[str]:
        """The files in `folder` whose extensions, such as ".txt", are among `endings` in either case."""
        names = self.entries(folder)[0]
        if folder not in self._endings:
            self._endings[folder] = {name[name.rfind(".") :] for name in names}
        # A large folder holds few kinds of file, usually one.
        wanted = tuple(ending for ending in self._endings[folder] if ending.lower().endswith(endings))
        if len(wanted) == len(self._endings[folder]):
            return names
        return [name for name in names if name.endswith(wanted)] if wanted else []

    def find(self, root: str, endings: str | tuple[str, ...]) -> list[str]:
        """Like `files`, for all folders below `root` too. The names are relative to it."""
        return [
            prefix + name
            for prefix, folder in self.folders(root).items()
            for name in self.files(folder, endings)
        ]

    def folders(self, root: str) -> dict[str, str]:
        """The path of `root` and of each folder below it, by the prefix of its files: "", "a/", "a/b/"."""
        if root not in self._walked:
            self._walked[root] = dict(self._walk(root, "", ()))
        return self._walked[root]

    def _walk(self, folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        yield prefix, folder
        if folders := self.entries(folder)[1]:
            above = (*above, os.path.realpath(folder))
        for name in folders:
            path = os.path.join(folder, name)
            if not (os.path.islink(path) and os.path.realpath(path) in above):
                yield from self._walk(path, f"{prefix}{name}/", above)


def split_name(component: str) -> str | None:
    """The split that a folder such as "valid", "train2017" or "obj_train_data" holds."""
    match = _SPLIT.fullmatch(component.lower())
    return match[1] if match else None


def split_of(relative_path: str) -> str | None:
    """The split that the first such folder on a path holds."""
    return next(filter(None, map(split_name, relative_path.split("/"))), None)


def split_kind(split: str) -> str:
    """The usual name of a split: "val" for "valid" and "val2017". Other names stay as they are."""
    match = re.fullmatch(r"(train|val|test)(ing|id|idation)?[-_\d]*", split.lower())
    return match[1] if match else split


def by_split(files: Iterable[str]) -> dict[str, list[str]]:
    """Group relative paths by the folder of their split. "train" among several classes' folders is none."""
    files = list(files)
    folders = {name.rpartition("/")[0] for name in files}
    split_in = {folder: split_of(folder) for folder in folders}
    # The dataset's own folder may be called "training".
    shared = len(os.path.commonpath(folders)) if folders else 0
    if all((inner := {folder: split_of(folder[shared:]) for folder in folders}).values()):
        split_in = inner
    if {*split_in.values()} == {"train", None} and [*split_in.values()].count(None) > 1:
        return {NO_SPLIT: files}
    groups = defaultdict(list)
    for name in files:
        groups[split_in[name.rpartition("/")[0]] or NO_SPLIT].append(name)
    return dict(groups)


def nearby(folder: str) -> list[str]:
    """`folder` and those above it that still belong to its dataset, as "labels/train" leads up two."""
    folders = [storage.absolute(folder)]
    while split_name(name := storage.split(folders[-1])[1]) or is_label_folder(name):
        folders.append(storage.parent(folders[-1]))
    return folders


def is_label_folder(name: str) -> bool:
    """Whether this is what tools call a folder of labels that lies beside one of images."""
    return bool(
        re.fullmatch(
            r"(?i)labels?|labeltxt.*|ann(otations?.*|files|_dir)|xmls?|masks?|segmentationclass.*", name
        )
    )


def read_lines(path: str) -> list[str]:
    """The lines of a text file that are not blank, without the space around them."""
    return [stripped for line in storage.read_text(path).split("\n") if (stripped := line.strip())]


def find_class_list(
    tree: Tree, folders: Iterable[str], *, background: bool = False, by_name: bool = False
) -> list[str] | None:
    """The names in the `*.names`, `classes.txt` or `labelmap.txt` of `folders`. See `read_class_list`.

    Raises:
        InputError: if two lists give one number to different classes, and the labels are not `by_name`.
    """
    longest: list[str] | None = None
    longest_path = ""
    for folder in folders:
        for name in filter(is_class_list, tree.files(folder, (".names", ".txt", ".labels"))):
            path = os.path.join(folder, name)
            names = read_class_list(path, background=background, by_name=by_name)
            if by_name:
                return names
            for number, (one, other) in enumerate(zip(longest or [], names, strict=False)):
                if one != other:
                    raise InputError(
                        f"Class {number} is {one!r} in {longest_path} and {other!r} in {path}. "
                        "Remove the list that is wrong, or name the folder of one dataset."
                    )
            # LabelImg's list grows as it meets new classes.
            if longest is None or len(names) > len(longest):
                longest, longest_path = names, path
    return longest
