"""What a dataset says about its keypoints."""

import re
from typing import NamedTuple

from toolkit.annotations.table import AnnotationTable

_OTHER_SIDE = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
_OTHER_SIDE |= {right: left for left, right in _OTHER_SIDE.items()}


class KeypointLayout(NamedTuple):
    """Each keypoint's name, the position that a flip sends it to, and the pairs that are joined."""

    names: list[str]
    flip_idx: list[int]
    skeleton: list[tuple[int, int]]


def describe_keypoints(table: AnnotationTable) -> KeypointLayout | None:
    """The layout of the longest keypoint list in `table`, if it has any. Unnamed keypoints are numbered."""
    keypoints = table.annotations.keypoints
    if keypoints is None or not (count := int(keypoints.lengths.max(initial=0)) // 3):
        return None
    named = (extras for extras in table.categories.extras if isinstance(extras.get("keypoints"), list))
    category = next((extras for extras in named if len(extras["keypoints"]) == count), {})
    names = [str(name) for name in category.get("keypoints", range(count))]

    flip_idx = table.extras.get("flip_idx")
    if (
        not isinstance(flip_idx, list)
        or len(flip_idx) != count
        or any(n not in flip_idx for n in range(count))
    ):
        mirrored = (re.sub("|".join(_OTHER_SIDE), lambda side: _OTHER_SIDE[side[0]], name) for name in names)
        flip_idx = [
            names.index(other) if other in names and other != names[n] else n
            for n, other in enumerate(mirrored)
        ]
    edges = category.get("skeleton")
    # COCO counts the ends of an edge from 1.
    skeleton = [
        (int(edge[0]) - 1, int(edge[1]) - 1)
        for edge in (edges if isinstance(edges, list) else ())
        if isinstance(edge, list) and len(edge) == 2 and all(end in range(1, count + 1) for end in edge)
    ]
    return KeypointLayout(names, flip_idx, skeleton)
