from numpy import ndarray

# False if `rows` are not the filtered rows of an image of the shape of `labels`.
def unfilter(rows: ndarray, pixel_size: int, labels: ndarray, /) -> bool: ...

# The same for (H, W, 3) `pixels`, whose channels are BGR if `reverse`. Alpha is dropped.
def unfilter_colours(rows: ndarray, alpha: bool, reverse: bool, pixels: ndarray, /) -> bool: ...
