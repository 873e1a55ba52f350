"""The images with most errors."""

import numpy as np

from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.diagnostics.tide import KINDS
from toolkit.utils.threads import map_in_threads
from toolkit.visualization.report.pictures import Album, Mark, Picture

_MOST_SHAPES = 300


def worst_images(
    result: EvaluationResult, errors: np.ndarray, threshold: float, count: int, album: Album
) -> list[tuple[Picture, list[int]]]:
    """Up to `count` images with false alarms or misses at `threshold`, those with most first.

    Args:
        errors: (P,) the kind of each prediction's error.

    Returns:
        Each picture, with its numbers of hits, false alarms and misses.
    """
    objects, found = result.ground_truth.annotations, result.kept_predictions()
    tally = result.per_image(threshold, result.protocol.iou_thresholds[0])
    wrong = tally["false_alarms"] + tally["misses"]
    places = np.lexsort((tally["hits"], -wrong))[: min(count, np.count_nonzero(wrong))]
    matches, image_rows = result.matches(threshold), np.flatnonzero(result.images)
    groups = {
        "ignored": (objects, np.flatnonzero(matches.ignored)),
        "hit": (found, np.flatnonzero(matches.hit)),
        "miss": (objects, np.flatnonzero(matches.missed)),
        "alarm": (found, np.flatnonzero(matches.false_alarm)),
    }

    def picture(place: int) -> tuple[Picture, list[int]]:
        image, marks, left_out = image_rows[place], [], 0
        for outcome, (part, rows) in groups.items():
            rows = rows[part.image[rows] == image]
            left_out += len(rows[_MOST_SHAPES:])
            for row in rows[:_MOST_SHAPES].tolist():
                error = KINDS[errors[row]] if outcome == "alarm" and errors[row] >= 0 else ""
                marks.append(Mark(part, row, outcome, error))
        drawn = album.draw(album.open(image), marks)
        if left_out:
            drawn.notes.append(f"{left_out:,} more shapes are not drawn.")
        return drawn, [int(tally[key][place]) for key in ("hits", "false_alarms", "misses")]

    return map_in_threads(picture, places.tolist())
