from numpy import ndarray

# Write the first `rows` of a YCbCr file to (H, W, 3) `pixels`, as BGR if `reverse`.
# False for any but the common kind of JPEG, for a flawed one, and on a processor without AVX2.
def decode(file: bytes, rows: int, reverse: bool, pixels: ndarray, /) -> bool: ...
