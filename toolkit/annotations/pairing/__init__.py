"""Pair predictions with the images and classes of their ground truth, whatever the two formats.

Options come first, then names, then where the boxes lie and what the writer is known to do. What these leave
open is refused.
"""
