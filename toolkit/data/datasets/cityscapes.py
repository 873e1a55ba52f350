"""Cityscapes: instances from its polygons or its id maps, and semantic label maps."""

import json
import os
from collections import defaultdict
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.outlines import outlines
from toolkit.data.datasets.builtin_meta import read_categories
from toolkit.io.headers import read_sizes
from toolkit.io.images import read_label_map
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError
from toolkit.utils.file_io import PathManager
from toolkit.utils.threads import map_in_threads

IMAGE_ENDING = "_leftImg8bit.png"


def find_images(image_dir: str, gt_dir: str) -> list[tuple[str, str]]:
    """Each image of `image_dir/<city>`, with the start that its files in `gt_dir/<city>` share."""
    found = []
    for city in sorted(PathManager.ls(os.fspath(image_dir))):
        images, labels = os.path.join(image_dir, city, ""), os.path.join(gt_dir, city, "")
        found += [
            (images + name, labels + name.removesuffix(IMAGE_ENDING))
            for name in (sorted(PathManager.ls(images[:-1])) if PathManager.isdir(images[:-1]) else ())
            if name.endswith(IMAGE_ENDING) and not name.startswith(".")
        ]
    if not found:
        raise InputError(f"{image_dir}: no folder in it holds images named *{IMAGE_ENDING}. Check the path.")
    return found


def load_cityscapes_semantic(image_dir: str, gt_dir: str) -> list[dict[str, Any]]:
    """Pair the images of a folder such as "leftImg8bit/val" with the `labelTrainIds` maps of "gtFine/val"."""
    found = find_images(image_dir, gt_dir)
    label_maps = [f"{start}_gtFine_labelTrainIds.png" for _, start in found]
    if not PathManager.isfile(label_maps[0]):
        raise InputError(
            f"{label_maps[0]} is missing. Write the labelTrainIds maps with csCreateTrainIdLabelImgs, "
            "from the package cityscapesscripts."
        )
    return [
        {"file_name": image, "sem_seg_file_name": label_map, "height": height, "width": width}
        for (image, _), label_map, (height, width) in zip(
            found, label_maps, read_sizes(label_maps).tolist(), strict=True
        )
    ]


def load_cityscapes_instances(
    image_dir: str, gt_dir: str, from_json: bool = True, to_polygons: bool = True
) -> list[dict[str, Any]]:
    """Load the people and vehicles of one split, as classes 0 to 7. Groups of them are crowds.

    Args:
        from_json: take each object's visible part from `*_polygons.json`, and not from `*_instanceIds.png`.
        to_polygons: give the masks of the PNGs as polygons and not as RLEs. Polygons cannot hold holes.
    """
    things = [category for category in read_categories("cityscapes") if category["isthing"]]
    number_of = {c["name" if from_json else "id"]: number for number, c in enumerate(things)}
    read = _from_polygons if from_json else partial(_from_id_map, to_polygons=to_polygons)

    def load(files: tuple[str, str]) -> dict[str, Any]:
        return {"file_name": files[0], "image_id": os.path.basename(files[0])} | read(files[1], number_of)

    # Shapely and the PNG decoder release the GIL.
    return map_in_threads(load, find_images(image_dir, gt_dir))


def _from_polygons(start: str, number_of: dict[str, int]) -> dict[str, Any]:
    import shapely

    path = f"{start}_gtFine_polygons.json"
    try:
        with PathManager.open(path, "rb") as file:
            document = json.load(file)
        size = {"height": document["imgHeight"], "width": document["imgWidth"]}
        # The file lists objects from back to front.
        objects = [o for o in reversed(document["objects"]) if not o.get("deleted") and len(o["polygon"]) > 2]
        labels = [o["label"] for o in objects]
        wanted = [i for i, label in enumerate(labels) if label.removesuffix("group") in number_of]
        rings = [o["polygon"] for o in objects[: max(wanted, default=-1) + 1]]
        vertices = np.array([*chain.from_iterable(rings)], float).reshape(sum(map(len, rings)), 2)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: this is not a Cityscapes polygon file ({error!r}). Download it again."
        ) from None
    if not wanted:
        return size | {"annotations": []}
    # Vertices name pixels, all of which belong to the object: move to their centres, and out by a half.
    drawn = shapely.linearrings(vertices + 0.5, indices=np.repeat(range(len(rings)), [*map(len, rings)]))
    visible = _visible_parts(shapely.buffer(shapely.polygons(drawn), 0.5, quad_segs=4), np.array(wanted))
    pieces, owners = shapely.get_parts(visible, return_index=True)
    parts = defaultdict(list)
    for owner, ring in zip(owners.tolist(), shapely.get_exterior_ring(pieces), strict=True):
        if coordinates := shapely.get_coordinates(ring).ravel().tolist():
            parts[owner].append(coordinates)
    corners, annotations = shapely.bounds(visible).tolist(), []
    for row, mask in parts.items():
        name = (label := labels[wanted[row]]).removesuffix("group")
        annotations.append(_annotation(number_of[name], name != label, tuple(corners[row]), mask))
    return size | {"annotations": annotations}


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


def _from_id_map(start: str, number_of: dict[int, int], to_polygons: bool) -> dict[str, Any]:
    ids = read_label_map(f"{start}_gtFine_instanceIds.png")
    annotations = []
    # An instance is 1000 * its label + a count, and a crowd is the bare label.
    for value in np.flatnonzero(np.bincount(ids.ravel())).tolist():
        if (label := value // 1000 or value) not in number_of:
            continue
        mask = ids == value
        encoded = rle.encode(mask)
        x, y, width, height = rle.to_bbox(encoded).tolist()
        segmentation = [part.tolist() for part in outlines(mask, holes=False)] if to_polygons else encoded
        annotations.append(
            _annotation(number_of[label], value < 1000, (x, y, x + width, y + height), segmentation)
        )
    return {"height": ids.shape[0], "width": ids.shape[1], "annotations": annotations}


def _annotation(class_id: int, crowd: bool, corners: tuple[float, ...], segmentation: Any) -> dict[str, Any]:
    return {
        "iscrowd": crowd,
        "category_id": class_id,
        "segmentation": segmentation,
        "bbox": corners,
        "bbox_mode": BoxMode.XYXY_ABS,
    }
