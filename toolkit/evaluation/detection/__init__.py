"""Average precision: match, merge, summarise. Nothing here imports torch."""

SHAPE_FIELDS = {"segm": ("masks",), "boundary": ("masks",), "keypoints": ("keypoints",)}
"""What a reader must keep for an `iou_type`. The command asks before it has imported NumPy."""
