"""What a reader must know before trusting the figures."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from toolkit.evaluation.detection.result import EvaluationResult

# The share of images that only one of two files may cover before their comparison is in doubt.
_UNEVEN = 0.05


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self.thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.messages.append(record.getMessage())


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The warnings that toolkit logs in this thread meanwhile. They still go wherever they would."""
    logger, listener = logging.getLogger("toolkit"), _Listener()
    handlers: list[logging.Handler] = [listener]
    # Any handler at all would silence the one that prints warnings by default.
    if not logger.hasHandlers() and logging.lastResort:
        handlers.append(logging.lastResort)
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield listener.messages
    finally:
        for handler in handlers:
            logger.removeHandler(handler)


def page_warnings(logged: list[str], results: list[tuple[str, EvaluationResult]]) -> list[str]:
    """`logged`, and what the named `results` show themselves, wherever and whenever they were scored."""
    partial = [(name, text) for name, result in results if (text := result.incompleteness())]
    others = [message for message in logged if not message.endswith(tuple(text for _, text in partial))]
    notes = results[0][1].ground_truth.notes.items()
    return [
        *(f"{name}: {text}" for name, text in partial),
        *dict.fromkeys(others),
        *(f"In the ground truth: {note} ({count:,})." for note, count in notes),
    ]


def uneven_coverage(result: EvaluationResult, other: EvaluationResult) -> dict[str, Any] | None:
    """If the two have predictions for different images: how many each lacks, and the AP on the rest."""
    (ours, labelled), (theirs, _) = result.bare_images(), other.bare_images()
    if max((ours & ~theirs).sum(), (theirs & ~ours).sum()) <= _UNEVEN * labelled:
        return None
    predicted = [np.bincount(side.records.image, minlength=len(ours)) > 0 for side in (result, other)]
    ids = result.ground_truth.images.ids[result.images & predicted[0] & predicted[1]].tolist()
    return {
        "ours": int(ours.sum()),
        "other": int(theirs.sum()),
        "labelled": labelled,
        "shared": len(ids),
        "difference": result.subset(ids).summary["AP"] - other.subset(ids).summary["AP"],
    }
