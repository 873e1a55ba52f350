from numpy import ndarray

# Write the first `rows` of a YCbCr file to (H, W, 3) `pixels`, as BGR if `reverse`.
# `pixels` have the image's size, or a half or a quarter of it, rounded up.
# False for any but the common kind of JPEG, for a flawed one, and on a processor without AVX2.
def decode(file: bytes, rows: int, reverse: bool, pixels: ndarray, /) -> bool: ...
