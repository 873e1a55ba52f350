import numpy as np

def resample(
    source: np.ndarray,
    target: np.ndarray,
    height: int,
    width: int,
    top: int,
    left: int,
    mirrored: bool,
    filter: int,
    threads: int,
    region: tuple[tuple[float, float], tuple[float, float]] | None = None,
) -> None: ...
def gather(image: np.ndarray) -> np.ndarray: ...
def warp(
    source: np.ndarray,
    target: np.ndarray,
    matrix: np.ndarray,
    filter: int,
    fade: bool,
    fill: float,
    threads: int,
) -> None: ...
def blend(first: np.ndarray, second: np.ndarray, share: int, threads: int, /) -> np.ndarray: ...
def mix_colors(image: np.ndarray, matrix: np.ndarray, threads: int, /) -> np.ndarray: ...
def adjust_hsv(
    source: np.ndarray, target: np.ndarray, hue: float, saturation: float, value: float, threads: int
) -> None: ...
