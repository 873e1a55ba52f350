"""Draw predictions and dataset records on an image."""

import colorsys
from collections.abc import Mapping, Sequence
from enum import Enum, unique
from typing import Any

import numpy as np
from PIL import Image

from toolkit.io.images import read_label_map, read_segment_ids, reading_of
from toolkit.utils.arrays import as_array, distinct_labels
from toolkit.utils.errors import InputError
from toolkit.visualization.canvas import VisImage
from toolkit.visualization.inputs import RGB, Color, as_rgb, palette_color
from toolkit.visualization.masks import GenericMask, bounds
from toolkit.visualization.painter import Painter
from toolkit.visualization.panoptic import _PanopticPrediction

_JOINT_COLOR = (1.0, 0.2, 0.2)
_OFF_WHITE = (1.0, 1.0, 240 / 255)


@unique
class ColorMode(Enum):
    """How objects are coloured."""

    IMAGE = 0
    """Each object has its own colour."""
    SEGMENTATION = 1
    """Each class has its own colour, from the metadata's `thing_colors` if it has them."""
    IMAGE_BW = 2
    """As IMAGE, and the image is grey outside the masks."""


class Visualizer(Painter):
    """Draws on a copy of an image. Every `draw_*` and `overlay_*` method adds to `output` and returns it.

    Colours do not depend on any random generator, so the same input gives the same picture.

    Args:
        img_rgb: (H, W, 3) RGB from 0 to 255, as an array, a tensor or a Pillow image.
        metadata: a dataset's Metadata, or a dict with its keys, for names and colours: `thing_classes`,
            `stuff_classes`, `thing_colors` and `stuff_colors` (0 to 255), `ignore_label`, `keypoint_names`
            and `keypoint_connection_rules`. A class without a name shows its number.
        scale: the size of the output over that of the image.
        font_size_scale: enlarges text and lines.
    """

    def __init__(
        self,
        img_rgb: Any,
        metadata: Any = None,
        scale: float = 1.0,
        instance_mode: ColorMode = ColorMode.IMAGE,
        font_size_scale: float = 1.0,
    ) -> None:
        super().__init__(img_rgb, scale, font_size_scale)
        self.metadata = {} if metadata is None else metadata
        self.keypoint_threshold = 0.05
        self._instance_mode = ColorMode(instance_mode)

    def draw_instance_predictions(self, predictions: Any, jittering: bool = True) -> VisImage:
        """Draw the `pred_boxes`, `pred_classes`, `scores`, `pred_masks` and `pred_keypoints` it has.

        Args:
            predictions: an Instances, on any device.
            jittering: in SEGMENTATION mode, give objects of one class slightly different shades.
        """
        fields = predictions.get_fields()
        classes = as_array(fields["pred_classes"]).tolist() if "pred_classes" in fields else None
        self._draw_predictions(fields, self._thing_colors(classes, jittering))
        return self.output

    def draw_sem_seg(self, sem_seg: Any, area_threshold: float | None = None, alpha: float = 0.8) -> VisImage:
        """Draw an (H, W) map of class numbers, without `ignore_label` and those beyond `stuff_classes`."""
        labels = self._label_map(sem_seg)
        names = self.metadata.get("stuff_classes")
        ignored = self.metadata.get("ignore_label", 255 if names is None else None)
        for label in distinct_labels(labels):
            if label >= 0 and label != ignored and (names is None or label < len(names)):
                self._draw_stuff(labels == label, label, alpha, area_threshold)
        return self.output

    def draw_panoptic_seg(
        self,
        panoptic_seg: Any,
        segments_info: Sequence[Mapping[str, Any]] | None,
        area_threshold: float | None = None,
        alpha: float = 0.7,
    ) -> VisImage:
        """Draw an (H, W) map of segment ids.

        Args:
            segments_info: each segment's `id`, `category_id`, `isthing`, and maybe `score` and `iscrowd`.
                With None, an id is class * the metadata's `label_divisor` + instance, and -1 is void.
        """
        classes, labels, masks = self._draw_panoptic_stuff(panoptic_seg, segments_info, area_threshold, alpha)
        colors = self._thing_colors(classes, always=self.metadata.get("thing_colors") is not None)
        return self.overlay_instances(masks=masks, labels=labels, assigned_colors=colors, alpha=alpha)

    draw_panoptic_seg_predictions = draw_panoptic_seg

    def draw_dataset_dict(self, dic: Mapping[str, Any]) -> VisImage:
        """Draw a record's `annotations`, its semantic map and its panoptic map, from arrays or files."""
        if (sem_seg := dic.get("sem_seg")) is None and "sem_seg_file_name" in dic:
            sem_seg = read_label_map(dic["sem_seg_file_name"], **reading_of(dic))
        if (pan_seg := dic.get("pan_seg")) is None and "pan_seg_file_name" in dic:
            pan_seg = read_segment_ids(dic["pan_seg_file_name"], **reading_of(dic))
        if pan_seg is not None:
            self.draw_panoptic_seg(pan_seg, dic.get("segments_info"), alpha=0.5)
        elif sem_seg is not None:
            self.draw_sem_seg(sem_seg, alpha=0.5)
        if objects := dic.get("annotations"):
            classes = [item["category_id"] for item in objects]
            crowds = [item.get("iscrowd", 0) for item in objects]
            self.overlay_instances(
                boxes=[_box_of(item) for item in objects],
                labels=_create_text_labels(classes, None, self.metadata.get("thing_classes"), crowds),
                masks=[item.get("segmentation") for item in objects],
                keypoints=[item.get("keypoints") for item in objects],
                assigned_colors=self._thing_colors(classes),
            )
        return self.output

    def overlay_instances(
        self,
        *,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        masks: Any = None,
        keypoints: Any = None,
        assigned_colors: Sequence[Color] | None = None,
        alpha: float = 0.5,
    ) -> VisImage:
        """Draw N objects, large ones first. In a list, an object may have None for what it lacks.

        Args:
            boxes: Boxes or (N, 4) x1, y1, x2, y2; RotatedBoxes or (N, 5).
            masks: PolygonMasks, BitMasks, (N, H, W), or a list of anything that GenericMask takes.
            keypoints: Keypoints or (N, K, 3) x, y, score.
            alpha: the opacity of the masks.
        """
        columns = {
            "boxes": _rows(boxes),
            "labels": labels,
            "masks": None if masks is None else self._convert_masks(masks),
            "keypoints": _rows(keypoints),
        }
        lengths = {name: len(column) for name, column in columns.items() if column is not None}
        count = max(lengths.values(), default=0)
        if assigned_colors is None:
            assigned_colors = [self._next_color() for _ in range(count)]
        if len(set(lengths.values())) > 1 or len(assigned_colors) < count:
            found = ", ".join(
                f"{n} {name}" for name, n in {**lengths, "colours": len(assigned_colors)}.items()
            )
            raise InputError(f"Each object needs one of everything that is given, but there are {found}.")
        each = zip(
            *([None] * count if c is None else c for c in columns.values()), assigned_colors, strict=False
        )
        objects = [
            (_extent(box, mask, pose), box, label, mask, pose, c) for box, label, mask, pose, c in each
        ]
        objects.sort(key=lambda item: -_area(item[0]))
        for extent, box, label, mask, _, color in objects:
            for points, offsets in () if mask is None else mask.paths:
                self._draw_rings(points, offsets, color, None, alpha)
            if box is not None and len(box) == 5:
                self.draw_rotated_box_with_label(box, alpha=1, edge_color=color, label=label)
                continue
            if box is not None:
                self.draw_box(box, alpha=0.9, edge_color=color)
            if label is None or extent is None:
                continue
            if box is None and mask is not None and _area(extent) > self.img.size / 300:
                self._label_inside(label, mask.mask.view(bool), extent, color)
            else:
                self._label_box(label, extent, color)
        for *_, pose, _ in objects:
            if pose is not None:
                self.draw_and_connect_keypoints(pose)
        return self.output

    def overlay_rotated_instances(
        self,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        assigned_colors: Sequence[Color] | None = None,
    ) -> VisImage:
        """Draw RotatedBoxes, or (N, 5) centre x, centre y, width, height, degrees counter-clockwise."""
        return self.overlay_instances(boxes=boxes, labels=labels, assigned_colors=assigned_colors)

    def draw_and_connect_keypoints(self, keypoints: Any) -> VisImage:
        """Draw those of (K, 3) x, y, score that pass `keypoint_threshold`, and the limbs between them.

        Limbs come from the metadata's `keypoint_names` and `keypoint_connection_rules`.
        """
        pose = as_array(keypoints).reshape(-1, 3).tolist()
        shown = {i: (x, y) for i, (x, y, score) in enumerate(pose) if score > self.keypoint_threshold}
        at = {
            name: shown[i] for i, name in enumerate(self.metadata.get("keypoint_names") or ()) if i in shown
        }
        for joint in ("shoulder", "hip"):
            if (left := at.get(f"left_{joint}")) and (right := at.get(f"right_{joint}")):
                at[f"mid {joint}"] = ((left[0] + right[0]) / 2, (left[1] + right[1]) / 2)
        spine = [(end, "mid shoulder", np.multiply(_JOINT_COLOR, 255)) for end in ("nose", "mid hip")]
        for start, end, color in [*(self.metadata.get("keypoint_connection_rules") or ()), *spine]:
            if start in at and end in at:
                x_data, y_data = zip(at[start], at[end], strict=True)
                self.draw_line(x_data, y_data, [value / 255 for value in color])
        for point in shown.values():
            self.draw_circle(point, _JOINT_COLOR, radius=1.4 * self._line_width() / self.output.scale)
        return self.output

    def _draw_predictions(self, fields: Mapping[str, Any], colors: Sequence[Color] | None) -> None:
        classes, scores = (
            as_array(fields[f]).tolist() if f in fields else None for f in ("pred_classes", "scores")
        )
        masks = self._convert_masks(fields["pred_masks"]) if "pred_masks" in fields else None
        if self._instance_mode == ColorMode.IMAGE_BW:
            covered = np.zeros(self.img.shape[:2], np.uint8)
            for mask in masks or ():
                covered |= 0 if mask is None else mask.mask
            self.output.reset_image(self._create_grayscale_image(covered))
        self.overlay_instances(
            boxes=fields.get("pred_boxes"),
            labels=_create_text_labels(classes, scores, self.metadata.get("thing_classes")),
            masks=masks,
            keypoints=fields.get("pred_keypoints"),
            assigned_colors=colors,
            alpha={ColorMode.IMAGE: 0.5, ColorMode.SEGMENTATION: 0.8, ColorMode.IMAGE_BW: 0.3}[
                self._instance_mode
            ],
        )

    def _draw_panoptic_stuff(
        self,
        panoptic_seg: Any,
        segments_info: Sequence[Mapping[str, Any]] | None,
        area_threshold: float | None,
        alpha: float,
    ) -> tuple[list[int], list[str] | None, list[np.ndarray]]:
        """Draw the stuff, and return the classes, labels and masks of the things."""
        prediction = _PanopticPrediction(self._label_map(panoptic_seg), segments_info, self.metadata)
        if self._instance_mode == ColorMode.IMAGE_BW:
            self.output.reset_image(self._create_grayscale_image(prediction.non_empty_mask()))
        for mask, segment in prediction.semantic_masks():
            self._draw_stuff(mask, segment["category_id"], alpha, area_threshold)
        instances = list(prediction.instance_masks())
        things = [thing for _, thing in instances]
        classes = [thing["category_id"] for thing in things]
        labels = _create_text_labels(
            classes,
            [thing["score"] for thing in things] if all("score" in thing for thing in things) else None,
            self.metadata.get("thing_classes"),
            [thing.get("iscrowd", 0) for thing in things],
        )
        return classes, labels, [mask for mask, _ in instances]

    def _draw_stuff(self, mask: np.ndarray, label: int, alpha: float, area_threshold: float | None) -> None:
        self.draw_binary_mask(
            mask,
            self._class_color("stuff_colors", label),
            edge_color=_OFF_WHITE,
            text=_class_name(label, self.metadata.get("stuff_classes")),
            alpha=alpha,
            area_threshold=area_threshold,
        )

    def _label_map(self, values: Any) -> np.ndarray:
        labels = as_array(values)
        if labels.shape != self.img.shape[:2]:
            raise InputError(
                f"A label map has shape {labels.shape} but its image has {self.img.shape[:2]}. "
                "It holds one number a pixel, so take `argmax(0)` of (C, H, W) scores."
            )
        return labels

    def _class_color(self, key: str, label: int) -> Color:
        colors = self.metadata.get(key)
        if colors is not None and 0 <= label < len(colors):
            return [value / 255 for value in colors[label]]
        # Stuff counts from the palette's other end, to differ from the things in front of it.
        return palette_color(int(label) if key == "thing_colors" else -1 - int(label))

    def _thing_colors(
        self, classes: Sequence[int] | None, jittering: bool = True, always: bool = False
    ) -> list[Color] | None:
        if classes is None or not (always or self._instance_mode == ColorMode.SEGMENTATION):
            return None
        colors = [self._class_color("thing_colors", label) for label in classes]
        return [self._jitter(color) if jittering else color for color in colors]

    def _jitter(self, color: Color) -> RGB:
        """A colour near `color`, and another one at each call."""
        pairs = zip(as_rgb(color), as_rgb(self._next_color()), strict=True)
        red, green, blue = (0.8 * value + 0.2 * other for value, other in pairs)
        return red, green, blue

    def _change_color_brightness(self, color: Color, brightness_factor: float) -> RGB:
        """`color` with its lightness times 1 + `brightness_factor`. Projects' subclasses call it."""
        hue, lightness, saturation = colorsys.rgb_to_hls(*as_rgb(color))
        return colorsys.hls_to_rgb(hue, min(max(lightness * (1 + brightness_factor), 0), 1), saturation)

    def _create_grayscale_image(self, mask: Any = None) -> np.ndarray:
        """The image in grey, but in colour inside the (H, W) `mask`."""
        image = Image.fromarray(self.img)
        grey = image.convert("L").convert("RGB")
        if mask is not None:
            grey.paste(image, mask=Image.fromarray(as_array(mask) != 0))
        return np.asarray(grey)

    def _convert_masks(self, masks: Any) -> list[GenericMask | None]:
        rows = _rows(getattr(masks, "polygons", masks))
        size = self.img.shape[:2]
        return [m if m is None or isinstance(m, GenericMask) else GenericMask(m, *size) for m in rows]


def _create_text_labels(
    classes: Sequence[int] | None,
    scores: Sequence[float] | None,
    class_names: Sequence[str] | None,
    is_crowd: Sequence[int] | None = None,
) -> list[str] | None:
    """Labels such as "dog 97%" and "person|crowd", or None without classes and scores."""
    parts = []
    if classes is not None:
        parts.append([_class_name(label, class_names) for label in classes])
    if scores is not None:
        parts.append([f"{score * 100:.0f}%" for score in scores])
    labels = [" ".join(words) for words in zip(*parts, strict=True)]
    if is_crowd is not None:
        labels = [
            f"{label}|crowd" if crowd else label for label, crowd in zip(labels, is_crowd, strict=False)
        ]
    return labels if parts else None


def _class_name(label: int, names: Sequence[str] | None) -> str:
    number = int(label)
    return str(names[number] if names is not None and 0 <= number < len(names) else number)


def _rows(values: Any) -> Any:
    return values if values is None or isinstance(values, list | tuple) else as_array(values)


def _box_of(annotation: Mapping[str, Any]) -> Any:
    """x1, y1, x2, y2, or the five numbers of a rotated box."""
    from toolkit.structures.box_mode import BoxMode

    box = annotation.get("bbox")
    if box is None or len(box) == 5:
        return box
    return BoxMode.convert(box, annotation["bbox_mode"], BoxMode.XYXY_ABS)


def _extent(box: Any, mask: GenericMask | None, pose: Any) -> list[float] | None:
    """x1, y1, x2, y2 of an object from the first thing that it has. A rotated box counts as upright."""
    if box is not None:
        values = as_array(box).tolist()
        if len(values) not in (4, 5):
            raise InputError(f"A box has 4 numbers, or 5 if it is rotated, not {values}.")
        return values if len(values) == 4 else [0, 0, *values[2:4]]
    if mask is not None and mask.paths:
        points = np.concatenate([points for points, _ in mask.paths])
    else:
        joints = as_array(() if pose is None else pose).reshape(-1, 3)
        points = joints[joints[:, 2] > 0, :2]
    return bounds(points).tolist() if len(points) else None


def _area(extent: list[float] | None) -> float:
    return 0 if extent is None else (extent[2] - extent[0]) * (extent[3] - extent[1])
