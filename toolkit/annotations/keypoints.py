"""What a dataset says about its keypoints: their names, and which of them trade places in a mirror."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations.table import AnnotationTable
from toolkit.utils.errors import InputError, unknown_name

_SIDES = (
    ("left", "right"),
    ("lft", "rgt"),
    ("links", "rechts"),
    ("link", "recht"),
    ("gauche", "droite"),
    ("gauche", "droit"),
    ("izquierd", "derech"),
    ("izq", "der"),
    ("sinistr", "destr"),
    ("esquerd", "direit"),
    ("左", "右"),
    # As in "L_Eye", "lsho" and "paw_FL": at either end of a word.
    (r"\bl", "r"),
    (r"l\b", "r"),
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)")
_NAMES_A_SIDE = re.compile(r"\b(left|right|l|r|links|rechts|gauche)\b|左|右")


class KeypointLayout(NamedTuple):
    """Each keypoint's name, the position that a flip sends it to if known, and the pairs that are joined."""

    names: list[str]
    flip_idx: list[int] | None
    skeleton: list[tuple[int, int]]


def keypoint_layouts(table: AnnotationTable) -> dict[int, KeypointLayout]:
    """The layout of each category row that has labelled keypoints, or names that tell their pairs.

    Unnamed keypoints are numbered. The dataset's "flip_idx" holds where it has one, and else the names.
    """
    keypoints, classes = table.annotations.keypoints, table.annotations.category
    if keypoints is None or not keypoints.lengths.any():
        return {}
    counts = np.zeros(len(table.categories.names), int)
    labelled_before = np.concatenate([[0], np.cumsum(keypoints.values != 0)])[keypoints.offsets]
    labelled = np.diff(labelled_before) > 0
    rows = (labelled if labelled.any() else keypoints.lengths > 0) & (classes >= 0)
    np.maximum.at(counts, classes[rows], keypoints.lengths[rows] // 3)
    described = dict(enumerate(table.categories.extras))
    layouts = {
        row: _layout(described.get(row, {}), count, table.extras.get("flip_idx"))
        for row, count in enumerate(counts.tolist())
    }
    return {row: layout for row, layout in layouts.items() if counts[row] or layout.flip_idx}


def common_flip_order(layouts: Iterable[KeypointLayout]) -> list[int] | None:
    """One order that mirrors all of `layouts`, if there is one. Shorter ones are its beginning."""
    orders = [layout.flip_idx or [] for layout in layouts]
    longest = max(orders, key=len, default=None)
    return longest if longest and all(order and order == longest[: len(order)] for order in orders) else None


def flip_order_from_names(names: Sequence[str]) -> list[int] | None:
    """What each keypoint becomes in a mirror, or None unless the names leave one reading.

    They do if some differ only in their side, and no other names a side or differs from another only by a
    number, as "ear1" and "ear2" do.
    """
    spelled = [" ".join(_WORD_BREAK.sub(" ", name).lower().split()) for name in names]
    position = {name: i for i, name in enumerate(spelled)}
    partners: list[set[int]] = [set() for _ in names]
    for i, name in enumerate(spelled):
        for left, right in _SIDES:
            for side in re.finditer(left, name):
                if (other := position.get(name[: side.start()] + right + name[side.end() :])) is not None:
                    partners[i].add(other)
                    partners[other].add(i)
    single = [name for name, found in zip(spelled, partners, strict=True) if not found]
    is_ambiguous = (
        len(position) < len(names)
        or len(single) == len(names)
        or any(len(found) > 1 for found in partners)
        or any(map(_NAMES_A_SIDE.search, single))
        or len({re.sub(r"\d+", "0", name) for name in single}) < len(single)
    )
    if is_ambiguous and len(names) != 1:
        return None
    return [min(found, default=i) for i, found in enumerate(partners)]


def flip_order_from_pairs(names: Sequence[str], pairs: Any) -> list[int]:
    """The same from declared pairs of names. Beside pairs that apply, those of absent keypoints may stand."""
    order, position = list(range(len(names))), {str(name): i for i, name in enumerate(names)}
    pairs = [(str(left), str(right)) for left, right in (pairs.items() if hasattr(pairs, "items") else pairs)]
    for pair in [pair for pair in pairs if position.keys() & pair] or pairs:
        if missing := [name for name in pair if name not in position]:
            raise unknown_name("keypoint", missing[0], [*position])
        left, right = (position[name] for name in pair)
        if order[left] not in (left, right) or order[right] not in (left, right):
            raise InputError(f"keypoint_flip_map gives one of {pair} two partners. Each has at most one.")
        order[left], order[right] = right, left
    return order


def _layout(category: dict[str, Any], count: int, declared: Any) -> KeypointLayout:
    listed = category.get("keypoints")
    names = [str(name) for name in (listed if isinstance(listed, list) and listed else range(count))]
    if declared:
        fits = isinstance(declared, list) and len(declared) >= count
        flip_idx = declared[: len(names)] if fits else []
        flip_idx = flip_idx if is_flip_order(flip_idx) and len(flip_idx) >= len(names) else None
    else:
        flip_idx = flip_order_from_names(names)
    edges = category.get("skeleton")
    # COCO counts the ends of an edge from 1.
    skeleton = [
        (int(edge[0]) - 1, int(edge[1]) - 1)
        for edge in (edges if isinstance(edges, list) else ())
        if isinstance(edge, list) and len(edge) == 2 and all(end in range(1, len(names) + 1) for end in edge)
    ]
    return KeypointLayout(names, flip_idx or None, skeleton)


def is_flip_order(order: list[Any]) -> bool:
    """Whether `order` only exchanges pairs of positions."""
    return all(type(to) is int and 0 <= to < len(order) and order[to] == i for i, to in enumerate(order))
