"""Give a file's categories the class numbers of a registered dataset."""

import numpy as np

from toolkit.annotations.classes import match_classes
from toolkit.annotations.ids import normalize_id
from toolkit.annotations.table import AnnotationTable
from toolkit.data.catalog import Metadata
from toolkit.utils.errors import InputError


def number_classes(table: AnnotationTable, metadata: Metadata) -> tuple[AnnotationTable, np.ndarray]:
    """Number the categories as `metadata` says, and record there whatever it leaves open.

    A `thing_dataset_id_to_contiguous_id` decides by id, else `thing_classes` decides by name, else classes
    are numbered in order of id. The table gains any of `thing_classes` that it lacks.

    Returns:
        The table, and the (C,) class number of each category: -1 for an unused one that has none.
    """
    names, by_id = metadata.get("thing_classes"), metadata.get("thing_dataset_id_to_contiguous_id")
    if names is not None:
        table, numbers = match_classes(table, list(names), f"the dataset {metadata.name!r}")
    else:
        numbers = np.arange(len(table.categories))
    if by_id is not None:
        stated = numbers_by_id(table, by_id, metadata.name)
        used = np.flatnonzero(table.category_counts)
        if names is not None and len(wrong := used[stated[used] != numbers[used]]):
            row = wrong[0]
            raise InputError(
                f"{table.source}: category {table.categories.ids[row]} is {table.categories.names[row]!r}, "
                f"which is class {numbers[row]} of {metadata.name!r}, but the metadata maps that id to class "
                f"{stated[row]}. Register the file without thing_dataset_id_to_contiguous_id."
            )
        numbers = stated
    else:
        pairs = zip(table.categories.ids.tolist(), numbers.tolist(), strict=True)
        metadata.thing_dataset_id_to_contiguous_id = {key: number for key, number in pairs if number >= 0}
    if names is None:
        metadata.thing_classes = class_names(table, numbers)
    return table, numbers


def class_names(table: AnnotationTable, numbers: np.ndarray) -> list[str]:
    """The name of each class, given each category's class number. One without a category is its number."""
    name_of = dict(zip(numbers.tolist(), table.categories.names, strict=True))
    return [name_of.get(n, str(n)) for n in range(numbers.max(initial=-1) + 1)]


def numbers_by_id(table: AnnotationTable, number_of: dict, dataset_name: str) -> np.ndarray:
    """The (C,) class numbers that `number_of` gives the categories' ids. Only an unused one may have none."""
    number_of = {normalize_id(key): number for key, number in number_of.items()}
    numbers = np.array([number_of.get(key, -1) for key in table.categories.ids.tolist()], np.int64)
    if len(unknown := np.flatnonzero((numbers < 0) & (table.category_counts > 0))):
        raise InputError(
            f"{table.source}: category {table.categories.ids[unknown[0]]} "
            f"({table.categories.names[unknown[0]]!r}) is not among the classes of {dataset_name!r}. "
            "Register the file under a name of its own."
        )
    return numbers
