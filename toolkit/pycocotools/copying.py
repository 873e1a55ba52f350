"""`copy.deepcopy`, several times as fast on parsed JSON. Evaluators copy their whole ground truth."""

import copy
from collections import defaultdict
from typing import Any

_SCALARS = frozenset({bool, bytes, float, int, str, type(None)})


def deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    """What is shared within `value` is shared within the copy. `memo` is that of `copy.deepcopy`."""
    kind = type(value)
    if kind not in (list, dict, defaultdict):
        return copy.deepcopy(value, memo)
    if id(value) in memo:
        return memo[id(value)]
    twin = memo[id(value)] = value.copy()
    memo.setdefault(id(memo), []).append(value)  # While it lives, nothing else can get its id.
    if kind is not list or not _SCALARS.issuperset(map(type, value)):
        for key, each in enumerate(value) if kind is list else value.items():
            if type(each) not in _SCALARS:
                twin[key] = deep_copy(each, memo)
    return twin
