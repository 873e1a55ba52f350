"""The categories and metadata of the built-in datasets.

`COCO_CATEGORIES`, `CITYSCAPES_CATEGORIES` and `ADE20K_SEM_SEG_CATEGORIES` are made on first use.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from toolkit.annotations.formats.cityscapes.labels import LABELS, THINGS
from toolkit.utils.errors import unknown_name

_PAIRED_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_PERSON_KEYPOINT_FLIP_MAP = tuple((f"left_{part}", f"right_{part}") for part in _PAIRED_PARTS)
COCO_PERSON_KEYPOINT_NAMES = ("nose", *(name for pair in COCO_PERSON_KEYPOINT_FLIP_MAP for name in pair))
KEYPOINT_CONNECTION_RULES = [
    (COCO_PERSON_KEYPOINT_NAMES[start], COCO_PERSON_KEYPOINT_NAMES[end], tuple(bytes.fromhex(color)))
    for start, end, color in [
        *[(3, 1, "66ccff"), (4, 2, "3399ff"), (1, 0, "6600cc"), (0, 2, "3366ff")],  # head
        *[(5, 6, "ff8000"), (5, 7, "99ffcc"), (6, 8, "80e5ff"), (7, 9, "99ff99"), (8, 10, "66ffe0")],  # arms
        *[(11, 12, "ff6600"), (11, 13, "ffff4d"), (12, 14, "99ffcc")],  # hips and thighs
        *[(13, 15, "bfff80"), (14, 16, "ffc34d")],  # shins
    ]
]

_COLUMN_TYPES: dict[str, Callable[[str], Any]] = {
    "id": int,
    "isthing": int,
    "color": lambda text: list(bytes.fromhex(text)),
    "synonyms": lambda text: text.split("|"),
}


@cache
def read_categories(dataset: str) -> list[dict[str, Any]]:
    """The categories of "coco", "cityscapes", "ade20k", "lvis_v0.5" or "lvis_v1", in order of id."""
    if dataset == "cityscapes":
        return [
            {"id": c.id, "trainId": n, "name": c.name, "isthing": int(c in THINGS), "color": list(c.color)}
            for n, c in enumerate(LABELS)
        ]
    text = (Path(__file__).parent / "categories" / f"{dataset}.tsv").read_text("utf-8")
    _credit, columns, *rows = (line.split("\t") for line in text.splitlines())
    return [
        {key: _COLUMN_TYPES.get(key, str)(cell) for key, cell in zip(columns, row, strict=True)}
        for row in rows
    ]


def __getattr__(name: str) -> Any:
    if name in ("COCO_CATEGORIES", "CITYSCAPES_CATEGORIES"):
        return read_categories(name.removesuffix("_CATEGORIES").lower())
    if name == "ADE20K_SEM_SEG_CATEGORIES":
        return _get_builtin_metadata("ade20k")["stuff_classes"]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _describe(kind: str, categories: list[dict[str, Any]]) -> dict[str, Any]:
    """The names, colours and numbering of `categories`, as "thing" or "stuff" metadata."""
    metadata = {
        f"{kind}_classes": [category["name"] for category in categories],
        f"{kind}_dataset_id_to_contiguous_id": {category["id"]: n for n, category in enumerate(categories)},
    }
    if all(isinstance(category.get("color"), list) for category in categories):
        metadata[f"{kind}_colors"] = [list(category["color"]) for category in categories]
    return metadata


def panoptic_metadata(categories: list[dict[str, Any]]) -> dict[str, Any]:
    """Metadata in which things and stuff share one numbering, so that both lists hold every class."""
    metadata = _describe("thing", categories) | _describe("stuff", categories)
    for category in categories:
        other_kind = "stuff" if category["isthing"] else "thing"
        del metadata[f"{other_kind}_dataset_id_to_contiguous_id"][category["id"]]
    return metadata


# Research projects import the next three functions by these names.
def _get_coco_instances_meta() -> dict[str, Any]:
    return _describe("thing", [category for category in read_categories("coco") if category["isthing"]])


def _get_coco_panoptic_separated_meta() -> dict[str, Any]:
    """Things are numbered as for instances. Stuff is numbered from 1, and 0 stands for all things."""
    stuff = [{"id": 0, "name": "things", "color": [82, 18, 128]}] + [
        category | {"name": category["name"].replace("-other", "").replace("-merged", "")}
        for category in read_categories("coco")
        if not category["isthing"]
    ]
    return _describe("stuff", stuff) | _get_coco_instances_meta()


def _get_builtin_metadata(dataset_name: str) -> dict[str, Any]:
    """Fresh metadata for a family of datasets, such as "coco" or "cityscapes"."""
    if dataset_name not in _FAMILIES:
        raise unknown_name("built-in metadata", dataset_name, _FAMILIES)
    return _FAMILIES[dataset_name]()


_FAMILIES: dict[str, Callable[[], dict[str, Any]]] = {
    "coco": _get_coco_instances_meta,
    "coco_panoptic_separated": _get_coco_panoptic_separated_meta,
    "coco_panoptic_standard": lambda: panoptic_metadata(read_categories("coco")),
    "coco_person": lambda: {
        "thing_classes": ["person"],
        "keypoint_names": COCO_PERSON_KEYPOINT_NAMES,
        "keypoint_flip_map": COCO_PERSON_KEYPOINT_FLIP_MAP,
        "keypoint_connection_rules": KEYPOINT_CONNECTION_RULES,
    },
    "cityscapes": lambda: {
        "thing_classes": [label.name for label in THINGS],
        "stuff_classes": [label.name for label in LABELS],
    },
    "cityscapes_panoptic": lambda: panoptic_metadata(read_categories("cityscapes")),
    "ade20k": lambda: {"stuff_classes": [category["name"] for category in read_categories("ade20k")]},
}
