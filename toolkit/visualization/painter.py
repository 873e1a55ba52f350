"""The Visualizer's primitives: text, boxes, lines, polygons and single masks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from toolkit.utils.arrays import as_array
from toolkit.utils.errors import unknown_name
from toolkit.visualization.canvas import VisImage
from toolkit.visualization.fonts import render_text
from toolkit.visualization.inputs import Color, as_rgb, mix, palette_color
from toolkit.visualization.masks import GenericMask, Outlines, bounds, deepest_point

# Font sizes and line widths are in points at Detectron2's 100 dots an inch.
PIXELS_PER_POINT = 100 / 72

_ALIGNMENTS = {"left": 0.0, "center": 0.5, "right": 1.0}
_DASHES: dict[str, tuple[float, ...]] = {"-": (), "--": (4, 2.5), ":": (1, 1.7), "-.": (5, 2, 1, 2)}
_DASHES |= dict(zip(("solid", "dashed", "dotted", "dashdot"), _DASHES.values(), strict=True))
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_CELL = 4


class Painter:
    """Draws single shapes. Every method returns `output`.

    Positions are in the pixels of the image. A colour is a CSS name, "#rrggbb", a letter of "rgbcmykw",
    or red, green and blue from 0 to 1.
    """

    def __init__(self, img_rgb: Any, scale: float = 1.0, font_size_scale: float = 1.0) -> None:
        self.output = VisImage(img_rgb, scale)
        self.img = self.output.img
        side = math.sqrt(self.output.height * self.output.width)
        self._default_font_size = max(side / 90, 9 / scale) * font_size_scale
        self._colors_used = 0
        # Which cells of the output are under text.
        self._taken = np.zeros([length // _CELL + 1 for length in self.output.size[::-1]], bool)

    def get_output(self) -> VisImage:
        return self.output

    def draw_text(
        self,
        text: str,
        position: Sequence[float],
        *,
        font_size: float | None = None,
        color: Color = "g",
        horizontal_alignment: str = "center",
        rotation: float = 0,
    ) -> VisImage:
        """Write on a dark plate whose top is at `position`, moved as far as needed to stay in the picture.

        Args:
            color: of the letters. A dark one is lightened until it can be read.
            horizontal_alignment: which of "left", "center" and "right" of the text is at `position`.
            rotation: degrees counter-clockwise around `position`.
        """
        if horizontal_alignment not in _ALIGNMENTS:
            raise unknown_name("horizontal_alignment", horizontal_alignment, _ALIGNMENTS)
        x, y = (float(value) * self.output.scale for value in position)
        if not str(text) or not math.isfinite(x + y):
            return self.output
        ink = self._ink(text, font_size, horizontal_alignment)
        corners = (_SQUARE - (_ALIGNMENTS[horizontal_alignment], 0)) * ink.shape[::-1]
        if rotation:
            corners = _rotate(corners, rotation)
            ink = np.asarray(Image.fromarray(ink).rotate(rotation, Image.Resampling.BICUBIC, expand=True))
        middle, half = (corners[0] + corners[2]) / 2, np.array(ink.shape[::-1]) / 2
        left, top = self._inside(ink, *(middle - half + (x, y)))
        self.output.plate(corners - middle + half + (left, top), (0.05, 0.05, 0.07), 0.8)
        lightness = sum(c * weight for c, weight in zip(as_rgb(color), (0.3, 0.59, 0.11), strict=True))
        self.output.write(ink, left, top, mix(color, 1, 1 - 0.3 / max(1 - lightness, 0.3)))
        self._cells(ink, left, top)[:] = True
        return self.output

    def draw_box(
        self, box_coord: Any, alpha: float = 0.5, edge_color: Color = "g", line_style: str = "-"
    ) -> VisImage:
        """Outline x1, y1, x2, y2. `line_style` is one of "-", "--", ":" and "-."."""
        width, scale = self._line_width(), self.output.scale
        # A line that covers whole pixels is sharp.
        shift = width % 2 / 2
        x1, y1, x2, y2 = (np.rint(as_array(box_coord).reshape(4) * scale - shift) + shift) / scale
        corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
        self.output.stroke(corners, edge_color, alpha, width, dashes=_dashes(line_style))
        return self.output

    def draw_rotated_box_with_label(
        self,
        rotated_box: Any,
        alpha: float = 0.5,
        edge_color: Color = "g",
        line_style: str = "-",
        label: str | None = None,
    ) -> VisImage:
        """Outline centre x, centre y, width, height, degrees counter-clockwise. Its top side is dashed."""
        box = as_array(rotated_box).reshape(5)
        corners, width = rotated_corners(box), self._line_width()
        self.output.stroke(corners[:2], edge_color, alpha, width, closed=False, dashes=_dashes("--"))
        sides = corners[[1, 2, 3, 0]]
        self.output.stroke(sides, edge_color, alpha, width, closed=False, dashes=_dashes(line_style))
        if label is not None and np.isfinite(box).all():
            # The label stands on the upper of the box's top and bottom sides, and so is never upside down.
            upright = (box[4] + 90) % 180 - 90
            height = self._ink(label).shape[0] / self.output.scale
            at = _rotate(np.array([-box[2] / 2, -box[3] / 2 - height]), upright) + box[:2]
            self.draw_text(
                label, at.tolist(), color=edge_color, horizontal_alignment="left", rotation=upright
            )
        return self.output

    def draw_circle(self, circle_coord: Sequence[float], color: Color, radius: float = 3) -> VisImage:
        """Fill a circle around x, y."""
        self.output.stroke(circle_coord, color, 1, 2 * radius * self.output.scale)
        return self.output

    def draw_line(
        self, x_data: Any, y_data: Any, color: Color, linestyle: str = "-", linewidth: float | None = None
    ) -> VisImage:
        """Join the points of `x_data` and `y_data`."""
        width = self._line_width() if linewidth is None else linewidth * PIXELS_PER_POINT * self.output.scale
        points = np.stack([as_array(x_data), as_array(y_data)], axis=1)
        self.output.stroke(points, color, 1, width, closed=False, dashes=_dashes(linestyle))
        return self.output

    def draw_polygon(
        self, segment: Any, color: Color, edge_color: Color | None = None, alpha: float = 0.5
    ) -> VisImage:
        """Fill the polygon of (N, 2) points, and outline it in `edge_color` or else a shade of `color`."""
        self._draw_rings(segment, None, color, edge_color, alpha)
        return self.output

    def draw_binary_mask(
        self,
        binary_mask: Any,
        color: Color | None = None,
        *,
        edge_color: Color | None = None,
        text: str | None = None,
        alpha: float = 0.5,
        area_threshold: float | None = 0,
    ) -> VisImage:
        """Fill and outline an (H, W) mask.

        Args:
            text: written inside its largest part, and inside every other part that is large.
            area_threshold: parts and holes of fewer pixels are left out.
        """
        mask = GenericMask(as_array(binary_mask), self.output.height, self.output.width).mask.view(bool)
        outlines = Outlines.trace(mask)
        if area_threshold:
            outlines = outlines.at_least(area_threshold)
        color = self._next_color() if color is None else color
        self._draw_rings(outlines.points, outlines.offsets, color, edge_color, alpha)
        self._name_parts(mask, outlines, text, color)
        return self.output

    def draw_soft_mask(
        self, soft_mask: Any, color: Color | None = None, *, text: str | None = None, alpha: float = 0.5
    ) -> VisImage:
        """Tint the image by an (H, W) mask of values from 0 to 1."""
        strength = as_array(soft_mask)
        mask = GenericMask(strength, self.output.height, self.output.width).mask.view(bool)
        color = self._next_color() if color is None else color
        self.output.tint(strength * alpha, color)
        if text is not None:
            self._name_parts(mask, Outlines.trace(mask), text, color)
        return self.output

    def _draw_rings(
        self, points: Any, offsets: np.ndarray | None, color: Color, edge_color: Color | None, alpha: float
    ) -> None:
        if edge_color is None:
            edge_color = mix(color, 0, 0.5) if alpha > 0.8 else color
        self.output.fill(points, color, alpha, offsets)
        self.output.stroke(points, edge_color, 1, max(1.25, self._line_width() * 0.6), offsets)

    def _name_parts(self, mask: np.ndarray, outlines: Outlines, text: str | None, color: Color) -> None:
        if text is None or not len(outlines.areas):
            return
        large = np.flatnonzero(outlines.areas > mask.size / 10)
        for part in large if len(large) else [outlines.areas.argmax()]:
            self._label_inside(text, mask, bounds(outlines.ring(int(part))).tolist(), color)

    def _label_inside(self, text: str, mask: np.ndarray, box: Sequence[float], color: Color) -> None:
        """Write well inside the part of an (H, W) bool mask that lies in x1, y1, x2, y2."""
        width, height = (length / self.output.scale for length in self._ink(text).shape[::-1])
        x, y = deepest_point(mask, box)
        self._label(text, [(x - width / 2, y + rows * height) for rows in (-0.5, 0.5, -1.5)], color)

    def _label_box(self, text: str, box: Sequence[float], color: Color) -> None:
        """Write at whichever corner of x1, y1, x2, y2 has the least text on it."""
        x1, y1, x2, y2 = box
        if not (x2 >= 0 and y2 >= 0 and x1 <= self.output.width and y1 <= self.output.height):
            return
        width, height = (length / self.output.scale for length in self._ink(text).shape[::-1])
        edge = self._line_width() / 2 / self.output.scale
        rows = (y1 - height, y1, y2, y2 - height) if y2 - y1 > 2 * height else (y1 - height, y2)
        self._label(text, [(x, y) for x in (x1 - edge, x2 + edge - width) for y in rows], color)

    def _label(self, text: str, places: list[tuple[float, float]], color: Color) -> None:
        """Write with the top left corner at the first of `places` that is free, or else at the freest."""
        ink, scale = self._ink(text), self.output.scale
        least, best = math.inf, places[0]
        for x, y in places:
            covered = int(np.count_nonzero(self._cells(ink, *self._inside(ink, x * scale, y * scale))))
            if covered < least:
                least, best = covered, (x, y)
            if not covered:
                break
        self.draw_text(text, best, color=color, horizontal_alignment="left")

    def _ink(self, text: str, font_size: float | None = None, align: str = "left") -> np.ndarray:
        pixels = (font_size or self._default_font_size) * PIXELS_PER_POINT * self.output.scale
        return render_text(str(text), max(1, round(pixels)), align)

    def _inside(self, ink: np.ndarray, left: float, top: float) -> tuple[int, int]:
        width, height = self.output.size
        return round(max(0, min(left, width - ink.shape[1]))), round(max(0, min(top, height - ink.shape[0])))

    def _cells(self, ink: np.ndarray, left: int, top: int) -> np.ndarray:
        return self._taken[
            top // _CELL : (top + ink.shape[0]) // _CELL, left // _CELL : (left + ink.shape[1]) // _CELL
        ]

    def _line_width(self) -> int:
        return max(1, round(self._default_font_size * self.output.scale / 4.5))

    def _next_color(self) -> Color:
        self._colors_used += 1
        return palette_color(self._colors_used - 1)


def rotated_corners(box: np.ndarray) -> np.ndarray:
    """(4, 2) corners of centre x, centre y, width, height, degrees, clockwise from its top left."""
    return _rotate((_SQUARE - 0.5) * box[2:4], box[4]) + box[:2]


def _rotate(points: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, -sin], [sin, cos]])


def _dashes(line_style: str) -> tuple[float, ...]:
    if line_style not in _DASHES:
        raise unknown_name("line style", line_style, _DASHES)
    return _DASHES[line_style]
