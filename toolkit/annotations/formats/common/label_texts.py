"""Tell the text files that hold labels from the READMEs and lists that lie among them."""

import os
import re

from toolkit.annotations.formats.common.class_lists import is_class_list
from toolkit.annotations.formats.common.folders import IMAGE_ENDINGS, NO_SPLIT, Tree, is_label_folder
from toolkit.annotations.formats.common.label_files import image_folders, stem_of
from toolkit.annotations.formats.source import Source
from toolkit.io import storage

_USUAL_COMPANIONS = re.compile(
    r"(?im)^(?:.*/)?(?:classes|labelmap|readme|licen[cs]e|notes|default|train|val|test|obj|requirements)[^/\n]*$"
)
_COMMENTS = re.compile(rb"#[^\r\n]*")
# Even rows with commas, or a name for a class, count, so that they get their error.
_ROW = re.compile(rb"(?m)^[ \t]*(?:[^\s,;]+[ \t,;]+)?(?:[-+]?\.?\d[-+.\deE]*(?:[ \t,;]+|$)){4}")


def label_texts(source: Source) -> list[str]:
    """The .txt file that was named, or the labels in the folder."""
    return source.files(".txt") if source.file else find_label_texts(source.tree, source.root)


def find_label_texts(tree: Tree, root: str) -> list[str]:
    """The .txt files below `root`, but for those that have no image and hold text without any row.

    Reading all would take long, so a file is taken as a label unread unless its name or place is unusual.
    """
    names = [name for name in tree.find(root, ".txt") if "ImageSets/" not in name]
    folders = {name.rpartition("/")[0] for name in names}
    usual = {folder for folder in folders if any(map(is_label_folder, folder.split("/")))} or folders - {""}
    aside = (
        {name for name in names if name.rpartition("/")[0] not in usual} if folders > usual > set() else ()
    )
    doubtful = sorted({*aside, *_USUAL_COMPANIONS.findall("\n".join(names))})
    other = set()
    stems: dict[str, set[str]] = {}
    for name, text in zip(doubtful, storage.read_many(root, doubtful), strict=True):
        if isinstance(text, OSError):
            continue
        text = _COMMENTS.sub(b"", text.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff"))
        folder, base = storage.split(os.path.join(root, name))
        is_background = not text.strip() and name not in aside and not is_class_list(base)
        if is_background or _ROW.search(text.replace(b"\r", b"\n")):
            continue
        if folder not in stems:
            places = image_folders(folder, NO_SPLIT, None)
            stems[folder] = {stem_of(image) for place in places for image in tree.files(place, IMAGE_ENDINGS)}
        if stem_of(base) not in stems[folder]:
            other.add(name)
    return [name for name in names if name not in other]


def starts_with_row(start: bytes) -> bool:
    """Whether a text file that begins so is empty, or holds YOLO or DOTA labels."""
    return bool(re.match(rb"\s*(([-+.\deE]+[ \t]+){4}|imagesource|gsd|$)", _COMMENTS.sub(b"", start)))
