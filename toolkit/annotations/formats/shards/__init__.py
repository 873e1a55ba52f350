"""Datasets whose images and annotations lie together in a few large files."""
