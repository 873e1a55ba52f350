"""From samples to a table. A sample has an image's size and its `objects`, as Hugging Face lays them out.

`objects` is a list for each field, or a record for each object. A class is a number or a name. Unless the
samples state their `bbox_format`, the form of the boxes is proved from the images' borders or the recorded
areas.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.drawn.reading import reading
from toolkit.annotations.formats.interface import Layout
from toolkit.annotations.formats.shards.document import OBJECT_LISTS, Document
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.sizes import fill_image_sizes
from toolkit.annotations.table import AnnotationTable
from toolkit.io import storage
from toolkit.io.headers import read_sizes
from toolkit.io.store import REQUESTS_AT_ONCE
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

OPTIONS = {"boxes": "xywh for a corner and a size, or xyxy for two corners."}
SAMPLE_KEYS = (*OBJECT_LISTS, "image_id", "width", "height", "bbox_format", "toolkit_version")

# It takes this many boxes, and this share of all, to rule out a form.
_LEAST_COUNT, _LEAST_SHARE = 3, 0.1
_ROWS_AT_ONCE = 8192


class Shard(NamedTuple):
    """The name of each image within a shard, and their samples: mappings, or the rows of an Arrow table."""

    names: list[str]
    samples: Iterable[Mapping[str, Any]] = ()
    table: Any = None


Samples = Callable[[str], Shard]


def sample_layout(
    source: Source, splits: Mapping[str, list[str]], samples: Samples, classes: Sequence[str] | None
) -> Layout:
    """Without `classes`, each is called as the samples call it, be that a number."""
    boxes = source.choice("boxes", "xywh", "xyxy")
    readers = {
        name: partial(_read, source, shards, samples, classes, boxes) for name, shards in splits.items()
    }
    return Layout(readers, finds_classes=classes is None)


def _read(
    source: Source,
    shards: list[str],
    samples: Samples,
    classes: Sequence[str] | None,
    boxes: str | None,
    fields: Collection[str],
    problems: list[Problem] | None,
) -> AnnotationTable:
    root = source.images or (shards[0] if len(shards) == 1 else source.root)
    earlier_problems = len(problems or ())
    collect = partial(_collect, shards, samples, root, Reporter(source.path, problems, ""))
    collect(document := Document(classes))
    if repeating := document.repeating():
        del (problems or [])[earlier_problems:]
        collect(document := Document(classes, numbered=repeating))
    if boxes is None:
        boxes = str(*document.forms) if document.forms in ({"xywh"}, {"xyxy"}) else None
    if boxes is None and document.forms - {None}:
        raise _unknown_form(source.path, f"the samples state the forms {sorted(map(str, document.forms))}")
    boxes = boxes or _proved_form(source.path, document, root)
    text = document.finish()
    del document
    table = read_coco(text, image_root=root, fields=fields, name=source.path, problems=problems, boxes=boxes)
    return fill_image_sizes(table)


def _collect(shards: list[str], samples: Samples, root: str, reporter: Reporter, document: Document) -> None:
    for path, shard in zip(shards, _fetched(shards, samples), strict=True):
        # A folder of images that is named may hold the shards, or else loose files.
        prefix = f"{path}/"[len(root.rstrip("/")) + 1 :] if path.startswith(f"{root.rstrip('/')}/") else ""
        names = [prefix + name for name in shard.names]
        rest = (
            zip(names, shard.samples, strict=True)
            if shard.table is None
            else _irregular(document, names, shard.table)
        )
        for name, sample in rest:
            with reading(reporter, name, "bad-label"):
                document.add_sample(name, sample)


def _fetched(shards: list[str], samples: Samples) -> Iterator[Shard]:
    at_once = REQUESTS_AT_ONCE if storage.is_remote(shards[0]) else 1
    for first in range(0, len(shards), at_once):
        yield from map_in_threads(samples, shards[first : first + at_once], at_once)


def _irregular(document: Document, names: list[str], table: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Add the rows of an Arrow table by columns, and yield those for which that is not possible."""
    from toolkit.annotations.formats.shards.arrow_columns import add_columns

    for first in range(0, len(names), _ROWS_AT_ONCE):
        part = names[first : first + _ROWS_AT_ONCE]
        [batch] = table.slice(first, len(part)).combine_chunks().to_batches()
        if not add_columns(document, part, batch):
            yield from zip(part, batch.to_pylist(), strict=True)


def _proved_form(path: str, document: Document, root: str) -> str:
    """The one form in which the boxes lie in their images, or else have their recorded areas."""
    if not (count := len(areas := np.asarray(document.areas))):
        return "xywh"
    sizes = np.array(document.sizes).reshape(-1, 2)
    unknown = np.flatnonzero(~sizes.all(axis=1))
    sizes[unknown] = read_sizes([document.names[row] for row in unknown], root)
    border = np.where(sizes > 0, 1.05 * sizes, np.inf)[:, ::-1].repeat(document.counts, axis=0)
    start, last = np.hsplit(np.asarray(document.boxes).reshape(-1, 4), 2)
    sides = {"xywh": last, "xyxy": last - start}
    impossible = {form: ((side < 0) | (start + side > border)).any(axis=1) for form, side in sides.items()}
    other_area = {form: ~np.isclose(side.prod(axis=1), areas, rtol=0.02) for form, side in sides.items()}
    for misfits in (impossible, other_area):
        for form, rival in (("xywh", "xyxy"), ("xyxy", "xywh")):
            against = max(_LEAST_COUNT, _LEAST_SHARE * count)
            if (misfits[form] | impossible[form]).mean() < 0.02 and misfits[rival].sum() >= against:
                return form
    raise _unknown_form(path, "the boxes do not show whether they are x, y, width, height or x1, y1, x2, y2")


def _unknown_form(path: str, cause: str) -> InputError:
    return InputError(
        f"{path}: {cause}. Say what they are with --option boxes=xywh or boxes=xyxy "
        '(options={"boxes": "xywh"} in Python).'
    )
