"""Find the class that a prediction names or numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toolkit.annotations.ids import IdIndex, id_array, normalize_id
from toolkit.annotations.pairing.options import IN_PYTHON, Pairing, flag
from toolkit.annotations.pairing.placement import Trial
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.utils.errors import InputError

UNKNOWN, SKIPPED = -1, -2

# COCO's 80 classes have the ids up to 90 but these.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_FIRST_NUMBERS = {"from-0": 0, "from-1": 1, "without-first": -1}


def class_rows(names: Sequence[str], truth: AnnotationTable) -> np.ndarray:
    """The int32 row of the category of each name, or UNKNOWN.

    Case, spaces, hyphens and underscores count only between categories that differ in nothing else. Of
    namesakes, such as Roboflow's parent and its child, it is the one that has objects.
    """
    used = _used(truth)
    exact, loose = defaultdict(list), defaultdict(list)
    for row, name in enumerate(truth.categories.names):
        exact[normalize_id(name)].append(row)
        loose[_loosely(name)].append(row)

    def row_of(name: str) -> int:
        rows = exact.get(normalize_id(name)) or loose.get(_loosely(name), [])
        if len(rows) > 1:
            rows = [row for row in rows if used[row]] or rows[-1:]
        return rows[0] if len(rows) == 1 else UNKNOWN

    return np.array([row_of(name) for name in names], np.int32)


def no_such_class(name: str, truth: AnnotationTable) -> str:
    return (
        f"the class {name!r} is not in {truth.source}, or is there twice. Give it one name in both, "
        f"or leave its predictions out with {flag('unknown=skip')}."
    )


def warn_if_misnamed(found: Annotations, truth: AnnotationTable, source: str, pairing: Pairing) -> None:
    """Names settle the classes, but a model that was given the wrong list writes the wrong names."""
    names = np.array([*truth.categories.names], object)
    numbered = Numbered(found, names, truth, source, str, pairing)
    if pairing.classes != "any" and numbered.contradicts(rows := np.arange(len(names))):
        message = f"the boxes lie on objects of other classes than they name.{numbered.likely_instead(rows)}"
        pairing.doubt(source, f"{message} Check the model's list of classes.", refuse=False)


@dataclass(eq=False, repr=False)
class Numbered:
    """Predictions whose classes are numbers, with what is known of their meaning.

    Attributes:
        found: their `category` is a place in `numbers`.
        numbers: the distinct ids as written.
        name: what messages call the prediction of a row.
        listed: the model's own classes, where a list gives them.
    """

    found: Annotations
    numbers: np.ndarray
    truth: AnnotationTable
    source: str
    name: Callable[[int], str]
    pairing: Pairing
    listed: Sequence[str] | None = None

    def rows(self, numberings: Sequence[str], usual: str = "", *, refuse: bool = True) -> np.ndarray:
        """The (N,) category rows, or SKIPPED, under the numbering that is declared or that evidence leaves.

        Args:
            numberings: the values of the option `classes` that the writer may have followed.
            usual: the one that it is known for. It holds where the boxes say nothing.
            refuse: whether boxes that speak against the numbering are an error, and not a warning.
        """
        declared = self.pairing.classes
        if self._own is not None:
            numberings = [each for each in numberings if each in ("from-0", "from-1")] or ["from-0", "from-1"]
        if declared not in ("", "any"):
            numberings = [declared]
        elif not self._has_placeholder:
            numberings = [each for each in numberings if each != "without-first"]
        elif usual == "from-0":
            usual = ""
        whole: dict[str, np.ndarray] = {}
        for each in sorted(numberings, key=lambda each: each != usual):
            rows = self._read(each)
            if UNKNOWN not in rows and not any(np.array_equal(rows, other) for other in whole.values()):
                whole[each] = rows
        if declared == "any":
            return next(iter(whole.values()), np.zeros(len(self.numbers), np.int32))[self.found.category]
        if not whole:
            raise self._unknown(usual if usual in numberings else numberings[0])
        chosen = self._choose(whole, usual)
        if (not declared or self.pairing.doubts) and self.contradicts(whole[chosen]):
            message = (
                f"the boxes lie on objects of other classes than their numbers say.{self._advice(chosen)} "
                f"To score them as they are, give {flag(f'classes={chosen}')}. {IN_PYTHON}"
            )
            self.pairing.doubt(self.source, message, refuse=refuse)
        rows = whole[chosen]
        if np.array_equal(rows, range(len(rows))):  # as when every class is predicted
            return self.found.category.astype(np.int32, copy=False)
        return rows[self.found.category]

    def _choose(self, whole: dict[str, np.ndarray], usual: str) -> str:
        if len(whole) == 1:
            return next(iter(whole))
        best, second, *_ = sorted(whole, key=lambda each: -self._agreement(whole[each]))
        if self._is_shown(whole[best]) and self._agreement(whole[best]) > 2 * self._agreement(whole[second]):
            return best
        if usual in whole:
            return usual
        differs = np.flatnonzero(whole[best] != whole[second])[0]
        readings = ", or ".join(
            f"{self._title(rows[differs])} with {flag(f'classes={each}')}" for each, rows in whole.items()
        )
        raise InputError(
            f"{self.source}: nothing settles how the classes are numbered. Class {self.numbers[differs]} is "
            f"{readings}. Or list the model's classes with {flag('names=FILE')}. {IN_PYTHON}"
        )

    def _read(self, numbering: str) -> np.ndarray:
        """The category row of each of `numbers`, UNKNOWN or SKIPPED."""
        categories = self.truth.categories
        if numbering == "ids":
            return categories.index.rows(self.numbers)
        if numbering == "ids-minus-1":
            return categories.index.rows(n + 1 if isinstance(n, int) else n for n in self.numbers.tolist())
        rows = np.arange(len(categories)) if self._own is None else self._own
        return np.append(rows, UNKNOWN)[self._places(numbering, len(rows))].astype(np.int32)

    def _places(self, numbering: str, count: int) -> np.ndarray:
        """Where each of `numbers` is in a list of `count` classes, or -1."""
        if numbering == "coco":
            return IdIndex(id_array(_COCO_IDS if count == 80 else [])).rows(self.numbers)
        return IdIndex(np.arange(count) + _FIRST_NUMBERS[numbering]).rows(self.numbers)

    @cached_property
    def _own(self) -> np.ndarray | None:
        """The category row of each listed class. Names that are only numbers pair with no others."""
        if not self.listed:
            return None
        rows = class_rows(self.listed, self.truth)
        if rows.max() < 0 and any(
            all(map(str.isdecimal, n)) for n in (self.listed, self.truth.categories.names)
        ):
            return None
        return np.where(rows < 0, SKIPPED, rows) if self.pairing.unknown else rows

    @cached_property
    def _has_placeholder(self) -> bool:
        """Whether the first category has no objects, and is a background or the parent of the others."""
        categories = self.truth.categories
        if self._own is not None or len(categories) < 2 or _used(self.truth)[0]:
            return False
        first = categories.names[0]
        return _loosely(first) == "background" or categories.extras[1].get("supercategory") == first

    @cached_property
    def _votes(self) -> tuple[Counter[tuple[int, int]], bool]:
        """How often each place in `numbers` lies on each category row, and whether most boxes lie on any."""
        found = self.found
        assert found.scores is not None
        trial = Trial.of(found.image, found.scores, self.truth)
        rows, objects = trial.matches(found.boxes[trial.rows])
        ours, theirs = found.category[rows], self.truth.annotations.category[objects]
        return Counter(zip(ours.tolist(), theirs.tolist(), strict=True)), 2 * len(rows) >= len(trial)

    def _agreement(self, rows: np.ndarray) -> int:
        return sum(count for (place, row), count in self._votes[0].items() if rows[place] == row)

    def _is_shown(self, rows: np.ndarray) -> bool:
        """Whether enough boxes lie on objects, and most of them on the class that `rows` gives them."""
        (votes, placed), agreement = self._votes, self._agreement(rows)
        return 2 * agreement > votes.total() and (placed or agreement >= 5)

    @cached_property
    def _likely(self) -> dict[int, int]:
        """The category row of each number that finds little else, and that little else finds."""
        votes = self._votes[0]
        of_place, of_row = Counter[int](), Counter[int]()
        for (place, row), count in votes.items():
            of_place[place] += count
            of_row[row] += count
        return {
            place: row
            for (place, row), count in sorted(votes.items())
            if count >= 0.7 * max(of_place[place], of_row[row])
        }

    def contradicts(self, rows: np.ndarray) -> bool:
        """Whether classes are wrong too consistently for a model's own mistakes."""
        votes, placed = self._votes
        wrong = {
            place: votes[place, row] for place, row in self._likely.items() if SKIPPED != rows[place] != row
        }
        if max(wrong.values(), default=0) >= 10:
            return True
        vacated, agreement = {rows[place] for place in wrong}, self._agreement(rows)
        traded = sum(count for place, count in wrong.items() if self._likely[place] in vacated)
        none_right = not agreement and any(rows[place] != SKIPPED for place, _ in votes)
        return placed and (none_right or sum(wrong.values()) > agreement or 5 * traded > votes.total())

    def likely_instead(self, rows: np.ndarray) -> str:
        """A sentence on where the boxes suggest other categories than `rows`, if they do."""
        numbers = self.numbers.tolist()
        moved = [(place, row) for place, row in self._likely.items() if rows[place] != row]
        shown = ", ".join(f"{numbers[place]!r} is {self._title(row)}" for place, row in moved[:8])
        return f" It looks as if {shown}{', ...' if len(moved) > 8 else ''}." if moved else ""

    def _advice(self, tried: str) -> str:
        seen = self.likely_instead(self._read(tried))
        for each in ("ids", *_FIRST_NUMBERS, "ids-minus-1", "coco"):
            rows = self._read(each)
            if UNKNOWN not in rows and self._is_shown(rows) and not self.contradicts(rows):
                return f"{seen} That fits {flag(f'classes={each}')}."
        return f"{seen} List the model's classes in its own order with {flag('names=FILE')}."

    def _unknown(self, numbering: str) -> InputError:
        row = int(np.argmax((self._read(numbering) == UNKNOWN)[self.found.category]))
        place = self.found.category[row]
        if self.listed and self._own is not None and numbering in _FIRST_NUMBERS:
            if (listed := self._places(numbering, len(self.listed))[place]) >= 0:
                return InputError(f"{self.source}: {no_such_class(self.listed[listed], self.truth)}")
            where = f"among the {len(self.listed)} listed classes"
        else:
            where = f'in "categories" of {self.truth.source}'
        return InputError(
            f"{self.source}: {self.name(row)} names category {self.numbers.tolist()[place]!r}, which is not "
            f"{where}. Check that both are for the same dataset.{self._advice(numbering)} {IN_PYTHON}"
        )

    def _title(self, row: int) -> str:
        return repr(self.truth.categories.names[row]) if row >= 0 else "left out"


def _used(truth: AnnotationTable) -> np.ndarray:
    return np.bincount(truth.annotations.category, minlength=len(truth.categories)) > 0


def _loosely(name: str) -> str:
    return re.sub(r"[-_\s]+", " ", name).strip().casefold()
