"""Keep class numbers the same across files that list their classes differently."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toolkit.annotations.columns import Extras, Ragged, Strings
from toolkit.annotations.ids import id_array, id_order
from toolkit.annotations.table import AnnotationTable, Categories
from toolkit.utils.errors import InputError


def match_classes(
    table: AnnotationTable, names: Sequence[str], owner: str
) -> tuple[AnnotationTable, np.ndarray]:
    """Find each category of `table` in `names`, the class list of `owner` (as a message calls it).

    Returns:
        The table with a new category for each name that it lacks, and the (C,) position of each of its
        categories in `names`. That is -1 for an unused category that is not there; a used one is an error.
    """
    own_names = list(table.categories.names)
    if own_names == list(names):
        return table, np.arange(len(names))
    used = table.category_counts > 0
    numbers = np.full(len(own_names), -1)
    places = _positions(names)
    for name, rows in _positions(own_names).items():
        if len(rows) != len(places[name]):
            rows = [row for row in rows if used[row]] or rows[: len(places[name])]
        if rows and (len(rows) == len(places[name]) or len(rows) == 1 < len(places[name])):
            # Roboflow lists an unused parent first, which may have the name of the real class.
            numbers[rows] = places[name][-len(rows) :]
    if (used & (numbers < 0)).any():
        raise InputError(
            f"{table.source}: its classes do not fit those of {owner}. "
            f"{describe_difference(own_names, names, 'the file', owner)} Give both one list of classes."
        )
    absent = sorted(set(range(len(names))) - set(numbers.tolist()))
    if not absent:
        return table, numbers
    ids = table.categories.ids.tolist()
    first_free = max((key for key in ids if isinstance(key, int)), default=0) + 1
    all_ids = id_array([*ids, *range(first_free, first_free + len(absent))])
    order, quoted = id_order(all_ids), table.categories.quoted
    categories = Categories(
        all_ids,
        Strings.from_rows(own_names + [names[number] for number in absent]),
        Extras.from_rows([*table.categories.extras, *({} for _ in absent)]),
        quoted=None if quoted is None else Strings.from_rows([*quoted, *[""] * len(absent)]),
    ).take(order)
    return with_categories(table, categories, np.argsort(order)), np.concatenate([numbers, absent])[order]


def renumber_classes(table: AnnotationTable, names: Sequence[str], owner: str) -> AnnotationTable:
    """`table` with exactly the categories `names`, whose ids count from 0. See `match_classes`."""
    table, numbers = match_classes(table, names, owner)
    rows = np.argsort(numbers)[np.count_nonzero(numbers < 0) :]
    categories = replace(table.categories.take(rows), ids=np.arange(len(names)), quoted=None)
    return with_categories(table, categories, numbers)


def numbered_categories(names: Sequence[str]) -> Categories:
    """Categories whose ids count from 0."""
    return Categories(np.arange(len(names)), Strings.from_rows(names), Extras.from_rows({} for _ in names))


def categories_of(object_names: list[bytes], source: str) -> tuple[Categories, np.ndarray]:
    """The sorted categories that objects name, and the (N,) int32 row of each object."""
    row_of = {name: row for row, name in enumerate(sorted(set(object_names)))}
    try:
        categories = numbered_categories([name.decode() for name in row_of])
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source}: the class {error.object!r} is not UTF-8 text. Save the labels as UTF-8."
        ) from None
    return categories, np.fromiter(map(row_of.__getitem__, object_names), np.int32, len(object_names))


def with_categories(table: AnnotationTable, categories: Categories, new_rows: np.ndarray) -> AnnotationTable:
    """`table` under other `categories`, in which its category row c becomes `new_rows[c]`."""
    new_rows = new_rows.astype(np.int32)
    annotations = table.annotations
    if (new_rows != np.arange(len(new_rows))).any():  # Otherwise a column that ranks share stays shared.
        annotations = replace(annotations, category=new_rows[annotations.category])

    def moved(lists: Ragged | None) -> Ragged | None:
        return None if lists is None else Ragged(new_rows[lists.values], lists.offsets)

    images = table.images
    return replace(
        table,
        categories=categories,
        images=replace(images, negative=moved(images.negative), not_exhaustive=moved(images.not_exhaustive)),
        annotations=annotations,
    )


def all_classes(class_lists: Sequence[Sequence[str]]) -> list[str]:
    """The first list, followed by what each of the others adds to it."""
    merged: list[str] = []
    for names in class_lists:
        merged += (Counter(names) - Counter(merged)).elements()
    return merged


def describe_difference(
    first: Sequence[str], second: Sequence[str], first_owner: str, second_owner: str
) -> str:
    """Sentences that say how two class lists differ."""
    sentences = [
        f"Only {owner} has {', '.join(map(repr, extra[:8]))}{', ...' if len(extra) > 8 else ''}."
        for owner, own, other in ((first_owner, first, second), (second_owner, second, first))
        if (extra := list((Counter(own) - Counter(other)).elements()))
    ]
    for number, (one, other_name) in enumerate(zip(first, second, strict=False)):
        if one != other_name:
            sentences.append(
                f"Class {number} is {one!r} in {first_owner} and {other_name!r} in {second_owner}."
            )
            break
    return " ".join(sentences)


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        positions[name].append(position)
    return positions
