"""COCO files whose coordinates are fractions of the image, or whose boxes are two corners."""

from dataclasses import replace

import numpy as np

from toolkit.annotations.columns import Ragged
from toolkit.annotations.geometry import bounds
from toolkit.annotations.pairing.options import IN_PYTHON, Pairing, flag
from toolkit.annotations.pairing.placement import Trial, as_xywh, scales
from toolkit.annotations.table import Annotations, AnnotationTable, Images
from toolkit.utils.errors import InputError

FRACTIONS = (
    "every coordinate is between 0 and 1, so they look normalised, but COCO's are pixels. Multiply them by "
    "each image's width and height, and write boxes as x, y, width, height."
)
CORNERS = (
    "the boxes look like x1, y1, x2, y2: all fit that form, and many end outside their image otherwise. "
    "COCO's are x, y, width, height, so subtract the first two numbers from the last two."
)


def are_fractions(coordinates: np.ndarray) -> bool:
    """Whether all are at most 1, give or take a box that crosses the border, and not all are whole."""
    flat = coordinates.ravel()
    # Nearly every file is cleared by its first few numbers.
    return all(np.abs(part).max(initial=0) <= 1.1 for part in (flat[:64], flat)) and bool((flat % 1).any())


def are_corners(annotations: Annotations, images: Images) -> bool:
    """Whether many different boxes all make sense as x1, y1, x2, y2, and often not as x, y, width, height."""
    boxes = annotations.boxes
    if (
        len(boxes) < 20
        or annotations.rotated is not None
        or not all((part[:, 2:] >= part[:, :2]).all() for part in (boxes[:64], boxes))
    ):
        return False
    border = 1.05 * np.column_stack([images.widths, images.heights])[annotations.image]
    as_corners, as_sizes = (
        (ends > border).any(axis=1) for ends in (boxes[:, 2:], boxes[:, :2] + boxes[:, 2:])
    )
    return as_corners.mean() < 0.02 and as_sizes.mean() > 0.25 and len(np.unique(boxes[:, 0])) >= 20


def boxes_in_pixels(
    found: Annotations, truth: AnnotationTable, like_truth: bool, pairing: Pairing, source: str
) -> Annotations:
    """Predictions as x, y, width and height in pixels. Another form is refused unless it is declared.

    `like_truth` says that the ground truth's file is normalised, which its predictions may follow.
    """
    if pairing.box not in ("", "xywh"):
        boxes = as_xywh(found.boxes, pairing.box)
        found = replace(found, boxes=boxes, areas=boxes[:, 2] * boxes[:, 3])
    unit = pairing.coordinates or ("fractions" if like_truth and are_fractions(found.boxes) else "")
    if unit == "fractions":
        if (scaled := scale_to_pixels(found, truth.images)) is None:
            raise InputError(
                f"{source}: only boxes and polygons in images of known size can be fractions. Write pixels."
            )
        found = scaled
    elif not unit and not are_fractions(found.boxes) and (shapes := _normalised_shapes(found)):
        message = f"the {shapes} look normalised, unlike the boxes. Write pixels, or if they are, give"
        pairing.doubt(source, f"{message} {flag('coordinates=pixels')}. {IN_PYTHON}")
    if len(found) and not (unit and pairing.box):
        _check_form(found, truth, replace(pairing, coordinates=unit), source)
    return found


def _normalised_shapes(found: Annotations) -> str:
    if found.polygons is not None and are_fractions(found.polygons.parts.values):
        return "polygons"
    points = None if found.keypoints is None else found.keypoints.values
    if points is not None and are_fractions(points[:3000:3]) and are_fractions(points[1::3]):
        return "keypoints"
    return ""


def _check_form(found: Annotations, truth: AnnotationTable, pairing: Pairing, source: str) -> None:
    """Refuse boxes that find their objects in another form, or that nearly all lie in the first pixel."""
    assert found.scores is not None
    trial = Trial.of(found.image, found.scores, truth, images=50)
    boxes = found.boxes[trial.rows]
    as_given = trial.hits(boxes)
    if 2 * as_given > len(trial):
        return
    only_boxes = all(each is None for each in (found.polygons, found.rles, found.keypoints, found.rotated))
    forms = ["xywh"] if pairing.box or not only_boxes else ["xywh", "xyxy", "cxcywh"]
    sample = np.abs(found.boxes[:: len(found) // 1000 + 1])
    sample = sample[sample.any(axis=1)]
    tiny = (sample <= 2).all(axis=1).sum() > len(sample) / 2 and (sample % 1).any()
    if tiny and not pairing.coordinates:
        scale = scales(truth, found.image[trial.rows])
        hits = {form: trial.hits(as_xywh(boxes, form) * scale) for form in forms}
        best = max(hits, key=hits.__getitem__)
        if hits[best] > as_given or (len(found) >= 10 and not as_given):
            settings = ["coordinates=fractions", f"box={pairing.box or best}"]
            pairing.doubt(
                source,
                f"the boxes lie within two pixels of the origin, so they look normalised. If they are, give "
                f"{flag(*settings)}, and otherwise {flag('coordinates=pixels')}. {IN_PYTHON}",
            )
        return
    for form in forms[1:]:
        if trial.prefers(hits_so := trial.hits(as_xywh(boxes, form), 0.7), as_given):
            meaning = "x1, y1, x2, y2" if form == "xyxy" else "a centre and a size"
            message = (
                f"the boxes look like {meaning}: they find their objects so, and few as COCO's x, y, width, "
                f"height. Give {flag(f'box={form}')}, or box=xywh to score them as they are. {IN_PYTHON}"
            )
            # Between two COCO files, a hit or two may be chance.
            return pairing.doubt(source, message, refuse=hits_so >= 5 or not truth.real_ids)


def boxes_fit_polygons(annotations: Annotations) -> bool:
    """Whether each box is the x, y, width, height around its polygons.

    Nothing else shows what four fractions mean: a corner and a size, a centre and a size, or two corners.
    """
    polygons = annotations.polygons
    if polygons is None or not np.diff(polygons.offsets).all():
        return False
    around = bounds(Ragged(polygons.parts.values, polygons.parts.offsets[polygons.offsets]))
    return np.allclose(annotations.boxes, around, rtol=0, atol=1e-3)


def scale_to_pixels(annotations: Annotations, images: Images) -> Annotations | None:
    """Normalised boxes and polygons in pixels. None if there are other shapes, or an image has no size."""
    sizes = np.column_stack([images.widths, images.heights])[annotations.image]
    others = (annotations.keypoints, annotations.rotated, annotations.rles)
    if not sizes.all() or any(column is not None for column in others):
        return None
    boxes, polygons = annotations.boxes * np.tile(sizes, 2), annotations.polygons
    if polygons is not None:
        points = np.diff(polygons.parts.offsets[polygons.offsets]) // 2
        scaled = polygons.parts.values * np.repeat(sizes, points, axis=0).ravel()
        polygons = replace(polygons, parts=Ragged(scaled, polygons.parts.offsets))
    return replace(annotations, boxes=boxes, polygons=polygons, areas=boxes[:, 2] * boxes[:, 3])
