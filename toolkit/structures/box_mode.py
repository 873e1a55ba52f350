"""The ways to write a box as numbers, and conversion between them."""

from enum import IntEnum, unique
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

RawBoxes = TypeVar("RawBoxes", list, tuple, np.ndarray, "Tensor")


@unique
class BoxMode(IntEnum):
    """What the numbers of a box mean. Absolute coordinates are in pixels, relative ones in [0, 1]."""

    XYXY_ABS = 0
    """Left, top, right, bottom."""
    XYWH_ABS = 1
    """Left, top, width, height."""
    XYXY_REL = 2
    XYWH_REL = 3
    XYWHA_ABS = 4
    """Centre x, centre y, width, height, and the angle in degrees counter-clockwise."""

    @staticmethod
    def convert(box: RawBoxes, from_mode: "BoxMode | int", to_mode: "BoxMode | int") -> RawBoxes:
        """Write boxes in another mode, leaving the input unchanged.

        A rotated box becomes the upright box around it.

        Args:
            box: one box as a list or tuple of k numbers, or an array or tensor of shape (..., k).

        Returns:
            The same kind of container. Integers become floats only where a rotated box is involved.
        """
        if from_mode == to_mode:
            return box
        for mode in (from_mode, to_mode):
            if mode not in _ABSOLUTE:
                raise InputError(f"Cannot convert box mode {mode!r}. Use XYXY_ABS, XYWH_ABS or XYWHA_ABS.")
        width = 5 if from_mode == _XYWHA else 4
        shape: tuple[int, ...] = (len(box),) if isinstance(box, (list, tuple)) else tuple(box.shape)
        if shape[-1:] != (width,):
            name = BoxMode(from_mode).name
            raise InputError(f"A box in mode {name} has {width} numbers, but the shape given is {shape}.")
        if isinstance(box, (list, tuple)):
            if not isinstance(box[0], (float, int)) and np.ndim(box[0]):
                raise InputError("A list or tuple must be one box. Give several boxes as an array or tensor.")
            return type(box)(_convert_columns(box, from_mode, to_mode, np))
        if not isinstance(box, np.ndarray):
            import torch

            return torch.stack(_convert_columns(box.unbind(-1), from_mode, to_mode, torch), -1)
        return np.stack(_convert_columns(np.moveaxis(box, -1, 0), from_mode, to_mode, np), -1)


_ABSOLUTE = frozenset({BoxMode.XYXY_ABS, BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS})
_XYXY, _XYWH, _XYWHA = BoxMode.XYXY_ABS, BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS


def _convert_columns(columns: Any, from_mode: int, to_mode: int, library: Any) -> list[Any]:
    """Convert boxes given as one number, array or tensor per coordinate."""
    if from_mode == _XYWH:
        x, y, w, h = columns
    elif from_mode == _XYXY:
        x, y, right, bottom = columns
        w, h = right - x, bottom - y
    else:
        cx, cy, along, across, degrees = columns
        radians = degrees * (np.pi / 180)
        cos, sin = abs(library.cos(radians)), abs(library.sin(radians))
        if isinstance(degrees, (int, float)):
            cos, sin = float(cos), float(sin)
        w, h = cos * along + sin * across, sin * along + cos * across
        x, y = cx - w / 2, cy - h / 2
    if to_mode == _XYXY:
        return [x, y, x + w, y + h]
    if to_mode == _XYWH:
        return [x, y, w, h]
    return [x + w / 2, y + h / 2, w, h, abs(w) * 0]
