"""Every mistake and change as one list: the topics that lead to each, a sample with crops, and the CSV."""

import csv
import io
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.diagnostics.tide import place_in_group
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.threads import map_in_threads
from toolkit.visualization.report.pictures import Album, Mark, Picture

KINDS = {
    "Cls": ("Wrong class", "in the right place, under another name"),
    "Loc": ("Poorly placed", "the right class, with too little overlap"),
    "Both": ("Both", "the wrong class, and poorly placed"),
    "Dupe": ("Duplicate", "its object was found already"),
    "Bkg": ("Background", "no object is there"),
    "Miss": ("Missed", "no prediction came near the object"),
    "Low": ("Low score", "found, but below the threshold"),
    "Gained": ("Gained", "found by these predictions, and not by the others"),
    "Lost": ("Lost", "found by the other predictions, and not by these"),
}
_CHANGES = ("Gained", "Lost")
# What a column holds in the rows of mistakes, or of changes, that lack it.
_ABSENT = {"confused": False, "suspect": False, "other_prediction": -1, "other_similarity": np.nan}


class Example(NamedTuple):
    """`lines` has the outcome, label and similarity of the prediction, the object and the other's."""

    row: int
    kind: str
    suspect: bool
    topics: list[str]
    picture: Picture
    lines: list[tuple[str, str, float]]


class Findings:
    """The mistakes of a result at a threshold and its changes from `other`, the most telling first.

    A topic is "WHAT|CLASS". WHAT is one of `KINDS`, "suspect", "pair-TRUE-PREDICTED", or empty for any
    mistake. CLASS is the index of the true or the predicted class, or empty for any.
    """

    def __init__(
        self,
        result: EvaluationResult,
        threshold: float,
        other: EvaluationResult | None,
        other_threshold: float,
    ) -> None:
        self.result, self.other = result, other
        parts = [result.mistakes(threshold)]
        if other:
            parts.append(result.changes(other, threshold, other_threshold))
        columns = {
            name: np.concatenate(
                [p[name] if name in p else np.full(len(p["kind"]), _ABSENT[name]) for p in parts]
            )
            for name in {*parts[0], *_ABSENT}
        }
        objects, records = result.ground_truth.annotations, result.records
        scores = np.append(records.scores, -np.inf)[columns["prediction"]]
        order = np.lexsort((-np.append(objects.areas, 0)[columns["object"]], -scores))
        self.columns = columns = {name: column[order] for name, column in columns.items()}
        self.true, self.said = result.classes_of(columns["prediction"], columns["object"])
        self.images = np.maximum(
            np.append(objects.image, -1)[columns["object"]],
            np.append(records.image, -1)[columns["prediction"]],
        )

    def __len__(self) -> int:
        return len(self.images)

    def totals(self) -> Counter[str]:
        """How many rows each topic has."""
        totals: Counter[str] = Counter()
        for traits, count in Counter(self._traits(slice(None))).items():
            for topic in self._topics(*traits):
                totals[topic] += count
        return totals

    def sample(self, count: int, images: int, album: Album) -> list[Example]:
        """Up to `count` examples from that many `images`. Any first few cover kinds, classes and pairs."""
        columns, classes = self.columns, len(self.result.class_names)
        kinds = np.unique(columns["kind"], return_inverse=True)[1]
        is_change = np.isin(columns["kind"], _CHANGES)
        own_class = np.where(self.true < classes, self.true, self.said)
        # Topics take turns, each with its best rows first. A weight is how often its turn comes.
        turns = np.full(len(self), np.inf)
        for chosen, groups, weight in (
            (np.ones(len(self), bool), kinds, 10),
            (columns["suspect"], kinds, 12),
            (~is_change, own_class, 2),
            (columns["confused"], self.true * classes + self.said, 1),
            (is_change, own_class * len(KINDS) + kinds, 1),
        ):
            _, groups, sizes = np.unique(groups[chosen], return_inverse=True, return_counts=True)
            # Among equal turns, the largest topics go first.
            turn = (place_in_group(groups) + 0.5 / sizes[groups]) / weight
            turns[chosen] = np.minimum(turns[chosen], turn)
        order = np.argsort(turns, kind="stable")
        first_seen = np.sort(np.unique(self.images[order], return_index=True)[1])
        rows = order[np.isin(self.images[order], self.images[order[first_seen[:images]]])][:count].tolist()

        by_image = defaultdict(list)
        for row in rows:
            by_image[int(self.images[row])].append(row)

        def examples_of(image: int) -> list[Example]:
            photo, examples = album.open(image), []
            for row, traits in zip(by_image[image], self._traits(by_image[image]), strict=True):
                marks = self._marks(row)
                picture = album.draw(photo, [mark for mark, _ in marks], crop=True)
                lines = [(m.outcome, album.label(m.part, m.row), similarity) for m, similarity in marks]
                kind, suspect = traits[:2]
                examples.append(Example(row, kind, suspect, self._topics(*traits), picture, lines))
            return examples

        drawn = {e.row: e for examples in map_in_threads(examples_of, [*by_image]) for e in examples}
        return [drawn[row] for row in rows]

    def csv(self, measure: str) -> bytes:
        """The whole list. The mark at its start tells spreadsheets that it is UTF-8."""
        table, columns = self.result.ground_truth, self.columns
        names = _texts(table.categories.names)
        files = [hide_credentials(name) if "://" in name else name for name in table.images.file_names]

        def described(prefix: str, part: Annotations, rows: np.ndarray) -> dict[str, np.ndarray]:
            there = rows >= 0
            values = {"class": names[part.category[rows[there]]]}
            if part.scores is not None:
                values["score"] = part.scores[rows[there]]
            if part.ids is not None:
                values["id"] = _texts(part.ids[rows[there]].tolist())
            values |= zip(("x", "y", "width", "height"), part.boxes[rows[there]].round(2).T, strict=True)
            cells = np.full((len(values), len(rows)), None)
            cells[:, there] = [column.astype(object) for column in values.values()]
            return {f"{prefix}_{name}": column for name, column in zip(values, cells, strict=True)}

        def similarities(values: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(values), np.array(None), values.round(4))

        sheet = {
            "kind": np.array([KINDS[kind][0] for kind in columns["kind"].tolist()]),
            "check_label": columns["suspect"].astype(int),
            "file_name": _texts(files)[self.images],
            "image_id": _texts(table.images.ids.tolist())[self.images],
            **described("predicted", self.result.kept_predictions(), columns["prediction"]),
            **described("object", table.annotations, columns["object"]),
            measure: similarities(columns["similarity"]),
        }
        if self.other:
            sheet |= described("other", self.other.kept_predictions(), columns["other_prediction"])
            sheet[f"other_{measure}"] = similarities(columns["other_similarity"])
        writer = csv.writer(text := io.StringIO())
        writer.writerow(sheet)
        writer.writerows(zip(*(column.tolist() for column in sheet.values()), strict=True))
        return text.getvalue().encode("utf-8-sig", "backslashreplace")

    def _traits(self, rows: Any) -> list[tuple[Any, ...]]:
        columns = [self.columns[name] for name in ("kind", "suspect", "confused")] + [self.true, self.said]
        return [*zip(*(column[rows].tolist() for column in columns), strict=True)]

    def _topics(self, kind: str, suspect: bool, confused: bool, true: int, said: int) -> list[str]:
        if kind in _CHANGES:
            return [f"{kind}|", f"{kind}|{true}"]
        classes = ["", *sorted({true, said} - {len(self.result.class_names)})]
        subjects = ["", kind] + ["suspect"] * suspect
        return [f"{what}|{k}" for what in subjects for k in classes] + [f"pair-{true}-{said}|"] * confused

    def _marks(self, row: int) -> list[tuple[Mark, float]]:
        cell = {name: column[row].item() for name, column in self.columns.items()}
        outcome = "hit" if cell["kind"] in ("Gained", "Low") else "alarm"
        marks = [
            (Mark(self.result.kept_predictions(), cell["prediction"], outcome), cell["similarity"]),
            (Mark(self.result.ground_truth.annotations, cell["object"], "miss"), np.nan),
        ]
        if self.other:
            rival = Mark(self.other.kept_predictions(), cell["other_prediction"], "rival")
            marks.append((rival, cell["other_similarity"]))
        return [(mark, similarity) for mark, similarity in marks if mark.row >= 0]


def _texts(values: Any) -> np.ndarray:
    """Users' names as cells, with an apostrophe before any that a spreadsheet would take for a formula."""

    def inert(text: str) -> str:
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) or text[:1] in ("\t", "\r") else text

    return np.array([inert(value) if isinstance(value, str) else value for value in values], object)
