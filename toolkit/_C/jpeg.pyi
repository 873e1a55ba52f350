from numpy import ndarray

# Write a YCbCr file to (H, W, 3) `pixels`, as BGR if `reverse`. Only `window` is sure to be written: it is
# the top, bottom, left and right at full size.
# `pixels` have the image's size, or a half or a quarter of it, rounded up.
# False for any but the common kind of JPEG, for a flawed one, and on a processor without AVX2.
def decode(file: bytes, window: tuple[int, int, int, int], reverse: bool, pixels: ndarray, /) -> bool: ...
