"""The operators behind the layers, and what joins them to the native kernels."""
