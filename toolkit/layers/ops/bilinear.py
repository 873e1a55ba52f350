"""Bilinear interpolation for the references, as in csrc/ops/bilinear.h."""

from collections.abc import Iterator

import torch
from torch import Tensor


def corners(y: Tensor, x: Tensor, height: Tensor | int, width: Tensor | int) -> Iterator[tuple[Tensor, ...]]:
    """For each of the four pixels around (y, x): its number in the map, whether it is inside, and its share.

    A pixel outside has the number 0. A position that is not finite is outside.
    """
    y, x = (torch.where((p > -2) & (p < size + 1), p, -2) for p, size in ((y, height), (x, width)))
    top, left = y.floor(), x.floor()
    for row, row_share in (top, 1 - (y - top)), (top + 1, y - top):
        for column, column_share in (left, 1 - (x - left)), (left + 1, x - left):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            yield (row.long() * width + column.long()) * inside, inside, row_share * column_share
