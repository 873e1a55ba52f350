"""The left and right keypoints of a registered dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.annotations.keypoints import flip_order_from_names, flip_order_from_pairs, keypoint_layouts
from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
from toolkit.utils.errors import InputError, unknown_name

__all__ = ["create_keypoint_hflip_indices"]


def create_keypoint_hflip_indices(dataset_names: str | Sequence[str]) -> Any:
    """What each keypoint becomes in a mirror: a list or, where classes differ, a dict of one for each class.

    The metadata `keypoint_flip_map` declares the pairs of names, for all classes or as {class name: pairs}.
    Without it they come from the dataset's "flip_idx", or else from names such as "L_Eye" and "R_Eye".

    Unnamed keypoints are called by their numbers, from 0.

    Raises:
        InputError: the pairs are unknown, or the datasets disagree.
    """
    first, *others = [dataset_names] if isinstance(dataset_names, str) else dataset_names
    indices = _indices_of(first)
    for name in others:
        own = _indices_of(name)
        if isinstance(own, dict) and isinstance(indices, dict) and own | indices == indices | own:
            indices |= own
        elif own != indices:
            raise InputError(
                f"The datasets {first!r} and {name!r} cannot be used together, since their keypoints are "
                f"paired differently: {indices!r:.200} and {own!r:.200}."
            )
    return indices


def _indices_of(name: str) -> list[int] | dict[int, list[int]]:
    metadata = MetadataCatalog.get(name)
    names, pairs = metadata.get("keypoint_names"), metadata.get("keypoint_flip_map")
    is_per_class = isinstance(pairs, Mapping) and not all(isinstance(v, (str, int)) for v in pairs.values())
    if names is not None and pairs is not None and not is_per_class:
        return flip_order_from_pairs(names, pairs)
    dataset = DatasetCatalog.get_table(name) if name in DatasetCatalog else None
    classes = [*metadata.get("thing_classes", ())]
    if dataset is not None:
        layouts = keypoint_layouts(dataset.table)
        found = {int(dataset.class_ids[row]): (each.names, each.flip_idx) for row, each in layouts.items()}
    else:
        found = dict.fromkeys(range(len(classes) or 1), (names, None)) if names else {}
    if not found:
        raise InputError(f"The dataset {name!r} has no keypoints, or no keypoint_names in its metadata.")
    if is_per_class and (strangers := [key for key in pairs if key not in classes]):
        raise unknown_name("class in keypoint_flip_map", strangers[0], classes)

    orders = {}
    for category, (own_names, order) in found.items():
        label = classes[category] if 0 <= category < len(classes) else category
        declared = pairs.get(label) if is_per_class else pairs
        if declared is not None:
            order = flip_order_from_pairs(names or own_names, declared)
        elif order is None and names:
            order = flip_order_from_names(names)
        if order is None:
            raise InputError(
                f"Which keypoints of {label!r} in {name!r} trade places in a mirror is unknown: they are "
                f"{names or own_names!r:.200}. Declare the metadata keypoint_flip_map=[(left, right), ...], "
                'or [] if none do, or {class name: pairs}. In a YOLO config, give a valid "flip_idx".'
            )
        orders[category] = order
    first, *others = orders.values()
    lengths = dataset.table.annotations.keypoints.lengths if dataset else None  # type: ignore[union-attr]
    is_filled_up = lengths is not None and lengths.max() > 3 * len(first)
    return first if all(order == first for order in others) and not is_filled_up else orders
