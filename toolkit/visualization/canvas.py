"""The picture that a Visualizer draws on."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from toolkit import _C
from toolkit.io.storage import StrPath, atomic_write
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError
from toolkit.visualization.inputs import Color, as_rgb, as_rgb_image


class VisImage:
    """An image, the shapes over it and the text over those.

    Positions are in the pixels of `img`. Line widths and text are in the pixels of the output, which is
    `scale` times as large.

    Attributes:
        img: (H, W, 3) uint8 RGB, without the drawings.
        size: the output's width and height.
    """

    def __init__(self, img: Any, scale: float = 1.0) -> None:
        if not 0 < scale < np.inf:
            raise InputError(f"scale must be a positive number, not {scale}.")
        self.img = as_rgb_image(img)
        self.scale = scale
        self.height, self.width = self.img.shape[:2]
        self.size = (max(1, int(self.width * scale + 0.01)), max(1, int(self.height * scale + 0.01)))
        self._shapes: list[Callable[[np.ndarray], None]] = []
        self._texts: list[Callable[[np.ndarray], None]] = []

    def reset_image(self, img: Any) -> None:
        """Put another image under the drawings."""
        self.img = as_rgb_image(img)

    def get_image(self) -> np.ndarray:
        """The picture as a new (H * scale, W * scale, 3) uint8 RGB array."""
        if self.img.shape[1::-1] == self.size:
            image = self.img.copy()
        else:
            resized = Image.fromarray(self.img).resize(self.size, Image.Resampling.BILINEAR, reducing_gap=2)
            image = np.array(resized)
        for paint in (*self._shapes, *self._texts):
            paint(image)
        return image

    def save(self, filepath: StrPath) -> None:
        """Write the picture in the format that the file's extension names."""
        save_image(self.get_image(), filepath)

    def fill(self, points: Any, color: Color, alpha: float, offsets: np.ndarray | None = None) -> None:
        """Fill the polygon of (N, 2) `points`, or the rings that `offsets` cuts them into."""
        self._shapes.append(partial(_C.drawing.fill, **self._shape(points, offsets, color, alpha)))

    def stroke(
        self,
        points: Any,
        color: Color,
        alpha: float,
        width: float,
        offsets: np.ndarray | None = None,
        *,
        closed: bool = True,
        dashes: Sequence[float] = (),
    ) -> None:
        """Draw a line through the points. `dashes` alternates drawn and skipped lengths, in line widths."""
        shape = self._shape(points, offsets, color, alpha)
        pattern = [length * width for length in dashes]
        self._shapes.append(partial(_C.drawing.stroke, **shape, width=width, closed=closed, dashes=pattern))

    def tint(self, opacity: np.ndarray, color: Color) -> None:
        """Cover the image in `color`, as far as the (H, W) `opacity` in [0, 1] says."""
        ink = Image.fromarray((opacity.clip(0, 1) * 255).round().astype(np.uint8)).resize(self.size)
        self._shapes.append(
            partial(_C.drawing.stamp, ink=np.asarray(ink), left=0, top=0, rgba=(*as_rgb(color), 1))
        )

    def write(self, ink: np.ndarray, left: int, top: int, color: Color) -> None:
        """Put (h, w) uint8 `ink` at a place in the output, over every shape."""
        self._texts.append(partial(_C.drawing.stamp, ink=ink, left=left, top=top, rgba=(*as_rgb(color), 1)))

    def plate(self, corners: np.ndarray, color: Color, alpha: float) -> None:
        """Fill the polygon of (N, 2) `corners` in the output as a ground for text, over every shape."""
        shape = self._shape(corners / self.scale, None, color, alpha)
        self._texts.append(partial(_C.drawing.fill, **shape))

    def _shape(self, points: Any, offsets: np.ndarray | None, color: Color, alpha: float) -> dict[str, Any]:
        if not 0 <= alpha <= 1:
            raise InputError(f"alpha must be between 0 and 1, not {alpha}.")
        scaled = np.multiply(as_array(points).reshape(-1, 2), self.scale, dtype=np.float64)
        rings = (0, len(scaled)) if offsets is None else offsets
        return {"points": scaled, "offsets": rings, "rgba": (*as_rgb(color), alpha)}


def image_format(path: StrPath) -> str:
    """Pillow's name for the format that a file's extension asks for."""
    name = Image.registered_extensions().get(Path(path).suffix.lower())
    if name not in Image.SAVE:
        raise InputError(
            f"{path}: the name does not say which image format to write. End it in .jpg or .png."
        )
    return name


def save_image(image: np.ndarray, path: StrPath) -> None:
    """Write (H, W, 3) uint8 RGB. JPEG keeps full colour resolution, which thin lines need."""
    name = image_format(path)
    with atomic_write(path) as file:
        if name == "JPEG":
            file.write(simplejpeg.encode_jpeg(np.ascontiguousarray(image), 90, colorsubsampling="444"))
        else:
            Image.fromarray(image).save(file, name, quality=90, compress_level=1)
