from numpy import ndarray

# False if `rows` are not the filtered rows of an image of the shape of `labels`.
def unfilter(rows: ndarray, pixel_size: int, labels: ndarray, /) -> bool: ...
