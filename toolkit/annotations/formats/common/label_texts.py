"""Tell text files of labels from the other text files of a dataset."""

import os
import re

from toolkit.annotations.formats.common.folders import Tree
from toolkit.annotations.formats.source import Source
from toolkit.io import storage

_OTHER_TEXT = re.compile(
    r"(?im)^(?:.*/)?(?:classes|labelmap|readme|licen[cs]e|notes|default|train|val|test|obj|requirements)[^/\n]*$"
)


def label_texts(source: Source) -> list[str]:
    """The .txt file that was named, or the labels in the folder."""
    return source.files(".txt") if source.file else find_label_texts(source.tree, source.root)


def find_label_texts(tree: Tree, root: str) -> list[str]:
    """The .txt files below `root`, without READMEs and lists of classes or images."""
    names = [name for name in tree.find(root, ".txt") if "ImageSets/" not in name]
    other = {
        name for name in _OTHER_TEXT.findall("\n".join(names)) if not _holds_rows(os.path.join(root, name))
    }
    return [name for name in names if name not in other]


def _holds_rows(path: str) -> bool:
    # Even rows with commas or in UTF-16 count, so that they get their error.
    start = storage.read_bytes(path, 0, 200).replace(b"\0", b"").lstrip(b"\xfe\xff")
    if not start.strip() and os.path.basename(path).lower() in ("classes.txt", "labelmap.txt"):
        return False
    return starts_with_row(start) or bool(re.match(rb"\W*(\d[\d.]*[ \t,;]+){2}", start))


def starts_with_row(start: bytes) -> bool:
    """Whether a text file that begins so is empty, or holds YOLO or DOTA labels."""
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(([-+.\deE]+[ \t]+){4}|imagesource|gsd|$)", start))
