"""Read Cityscapes' people and vehicles, from its polygons or from its maps of instance ids."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.formats.cityscapes.labels import INSTANCE_FACTOR, THINGS
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.common.folders import Tree
from toolkit.annotations.outlines import outlines
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import AnnotationTable
from toolkit.io.images import read_label_map
from toolkit.io.storage import StrPath, join, read_bytes
from toolkit.utils.errors import InputError
from toolkit.utils.threads import map_in_threads

IMAGE_ENDING = "_leftImg8bit.png"
POLYGONS_ENDING = "_gtFine_polygons.json"
ID_MAP_ENDING = "_gtFine_instanceIds.png"
TRAIN_IDS_ENDING = "_gtFine_labelTrainIds.png"

_CLASS_OF_NAME = {label.name: number for number, label in enumerate(THINGS)}
_CLASS_OF_ID = {label.id: number for number, label in enumerate(THINGS)}

# An image's height, width and objects.
_Frame = tuple[int, int, list[dict[str, Any]]]


def find_frames(image_dir: StrPath) -> list[str]:
    """The frames in a folder like "leftImg8bit/val", such as "ulm/ulm_000001_000019"."""
    tree, folder = Tree(), os.fspath(image_dir)
    frames = [
        f"{city}/{name.removesuffix(IMAGE_ENDING)}"
        for city in tree.entries(folder)[1]
        for name in tree.entries(join(folder, city))[0]
        if name.endswith(IMAGE_ENDING)
    ]
    if not frames:
        raise InputError(f"{folder}: no folder in it holds images named *{IMAGE_ENDING}. Check the path.")
    return frames


def read_instances(
    gt_dir: str,
    frames: Sequence[str],
    image_dir: str | None,
    problems: list[Problem] | None = None,
    *,
    from_json: bool = True,
    to_polygons: bool = True,
) -> AnnotationTable:
    """The objects of `frames`, as classes 0 to 7. Groups of them are crowds.

    Args:
        from_json: take each object's visible part from `*_polygons.json`, and not from `*_instanceIds.png`.
        to_polygons: give the masks of the PNGs as polygons and not as RLEs.
    """
    read = _from_polygons if from_json else partial(_from_id_map, to_polygons=to_polygons)
    reporter = Reporter(gt_dir, problems)

    def attempt(frame: str) -> _Frame | Exception:
        try:
            return read(join(gt_dir, frame))
        except (OSError, InputError) as error:
            return error

    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    # Shapely and the PNG decoder release the GIL.
    for frame, found in zip(frames, map_in_threads(attempt, frames), strict=True):
        if isinstance(found, Exception):
            reporter.error("unreadable-label", "", str(found))
            continue
        height, width, objects = found
        key = os.path.basename(name := frame + IMAGE_ENDING)
        images.append({"id": key, "file_name": name, "height": height, "width": width})
        annotations += ({"id": n, "image_id": key} | o for n, o in enumerate(objects, len(annotations) + 1))
    categories = [{"id": number, "name": name} for name, number in _CLASS_OF_NAME.items()]
    document = {"images": images, "categories": categories, "annotations": annotations}
    # The reader measures the areas, which is no repair of the dataset.
    return replace(read_coco(document, image_root=image_dir, name=gt_dir), notes=reporter.notes)


def _from_polygons(start: str) -> _Frame:
    import shapely

    path = start + POLYGONS_ENDING
    try:
        document = json.loads(read_bytes(path))
        height, width = document["imgHeight"], document["imgWidth"]
        # The file lists objects from back to front.
        objects = [o for o in reversed(document["objects"]) if not o.get("deleted") and len(o["polygon"]) > 2]
        labels = [o["label"] for o in objects]
        wanted = [i for i, label in enumerate(labels) if label.removesuffix("group") in _CLASS_OF_NAME]
        rings = [o["polygon"] for o in objects[: max(wanted, default=-1) + 1]]
        vertices = np.array([*chain.from_iterable(rings)], float).reshape(sum(map(len, rings)), 2)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: this is not a Cityscapes polygon file ({error!r}). Download it again."
        ) from None
    if not wanted:
        return height, width, []
    # Vertices name pixels, all of which belong to the object: move to their centres, and out by a half.
    drawn = shapely.linearrings(vertices + 0.5, indices=np.repeat(range(len(rings)), [*map(len, rings)]))
    visible = _visible_parts(shapely.buffer(shapely.polygons(drawn), 0.5, quad_segs=4), np.array(wanted))
    pieces, owners = shapely.get_parts(visible, return_index=True)
    parts = defaultdict(list)
    for owner, ring in zip(owners.tolist(), shapely.get_exterior_ring(pieces), strict=True):
        if coordinates := shapely.get_coordinates(ring).ravel().tolist():
            parts[owner].append(coordinates)
    boxes, annotations = shapely.bounds(visible), []
    boxes[:, 2:] -= boxes[:, :2]
    for row, mask in parts.items():
        name = (label := labels[wanted[row]]).removesuffix("group")
        annotations.append(_annotation(_CLASS_OF_NAME[name], name != label, boxes[row], mask))
    return height, width, annotations


def _visible_parts(shapes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """What the shapes before them leave of the `wanted` ones."""
    import shapely

    visible = shapes[wanted]
    rows, others = shapely.STRtree(shapes).query(visible, "intersects")
    covers = np.zeros((len(shapes), len(wanted)), bool)
    covers[others, rows] = others < wanted[rows]
    for other in np.flatnonzero(covers.any(axis=1)):
        visible[covers[other]] = shapely.difference(visible[covers[other]], shapes[other])
    return visible


def _from_id_map(start: str, to_polygons: bool) -> _Frame:
    ids = read_label_map(start + ID_MAP_ENDING)
    annotations = []
    for value in np.flatnonzero(np.bincount(ids.ravel())).tolist():
        if (number := _CLASS_OF_ID.get(value // INSTANCE_FACTOR or value)) is not None:
            encoded = rle.encode(mask := ids == value)
            segmentation = outlines(mask, holes=False) if to_polygons else encoded
            annotations.append(
                _annotation(number, value < INSTANCE_FACTOR, rle.to_bbox(encoded), segmentation)
            )
    return ids.shape[0], ids.shape[1], annotations


def _annotation(class_id: int, crowd: bool, box: np.ndarray, segmentation: Any) -> dict[str, Any]:
    return {"iscrowd": int(crowd), "category_id": class_id, "segmentation": segmentation, "bbox": box}
