import numpy as np
from numpy.typing import ArrayLike

def fill(image: np.ndarray, points: ArrayLike, offsets: ArrayLike, rgba: ArrayLike) -> None: ...
def stroke(
    image: np.ndarray,
    points: ArrayLike,
    offsets: ArrayLike,
    rgba: ArrayLike,
    width: float,
    closed: bool,
    dashes: ArrayLike,
) -> None: ...
def stamp(image: np.ndarray, ink: np.ndarray, left: int, top: int, rgba: ArrayLike) -> None: ...
def trace(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
