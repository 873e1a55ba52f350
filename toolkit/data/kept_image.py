"""An image that stays in shared memory until it is known which part of it is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Visit = Callable[[Callable[[np.ndarray], Any]], Any]


def as_slice(positions: range) -> slice:
    """The slice that takes `positions`, which may run down to 0."""
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


@dataclass(slots=True, eq=False)
class KeptImage:
    """Stands for `pixels()`, as far as a `PendingImage` needs: it has their shape, and can be sliced.

    Attributes:
        visit: calls a function with the whole image, which is valid only during that call.
        rows, columns: those of the whole image that this one shows.
        channels: the rest of the shape.
    """

    visit: Visit
    rows: range
    columns: range
    channels: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return (len(self.rows), len(self.columns), *self.channels)

    @property
    def ndim(self) -> int:
        return 2 + len(self.channels)

    def __getitem__(self, part: tuple[slice, slice]) -> "KeptImage":
        rows, columns = self.rows[part[0]] or range(0), self.columns[part[1]] or range(0)
        return KeptImage(self.visit, rows, columns, self.channels, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.pixels(),)

    def copy_to(self, target: np.ndarray) -> None:
        part = as_slice(self.rows), as_slice(self.columns)
        self.visit(lambda whole: np.copyto(target, whole[part], "unsafe"))

    def pixels(self) -> np.ndarray:
        """A new array."""
        self.copy_to(pixels := np.empty(self.shape, self.dtype))
        return pixels
