"""Report what is wrong with a tool's records, and go on to the next."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from toolkit.annotations import rle
from toolkit.annotations.formats.common.label_files import LabelFiles
from toolkit.annotations.formats.drawn.shapes import Drawing, Shape
from toolkit.annotations.problems import Reporter
from toolkit.io import storage
from toolkit.utils.errors import InputError


@contextmanager
def reading(reporter: Reporter, record: str, kind: str = "bad-shape") -> Iterator[None]:
    """Report a missing field or an impossible value within as an error of `record`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        reporter.error(kind, record, f"has no {error}. Correct it or export it again.")
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        reporter.error(
            kind, record, f"cannot be read: {str(error).rstrip('.')}. Correct it or export it again."
        )


def documents(files: LabelFiles, key: str, reporter: Reporter) -> Iterator[tuple[int, dict[str, Any]]]:
    """The position and contents of each JSON label file that is an object with `key`."""
    for start in range(0, len(files.labels), 64):  # A file may hold its whole image.
        names = files.labels[start : start + 64]
        for row, content in enumerate(storage.read_many(files.label_root, names), start):
            name, document = files.labels[row], None
            with reading(reporter, name, "unreadable-label"):
                if isinstance(content, OSError):
                    raise ValueError(content.strerror or content)
                document = json.loads(content)
            if isinstance(document, dict) and key in document:
                yield row, document
            elif document is not None:
                note = "JSON files of another kind were left out"
                reporter.repaired("other-file", note, 1, [name], f'has no "{key}", and is left out.')


def add_shape(drawing: Drawing, shape: Shape, kind: str, reporter: Reporter) -> None:
    """Add `shape`, which the tool calls a `kind`, unless it encloses nothing and has no keypoints."""
    has_mask = shape.mask is not None and rle.area(shape.mask) > 0
    has_polygon = shape.polygon is not None and len(shape.polygon) >= 3
    has_points = any(visibility for _, _, visibility in shape.points.values())
    if shape.box is not None or has_mask or has_polygon or has_points:
        drawing.shapes.append(shape)
    else:
        note = f"shapes of type {kind} enclose no area, and were left out"
        reporter.repaired("no-area", note, 1, [shape.record], f"({kind}) encloses no area, and is left out.")
