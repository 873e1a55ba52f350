"""Average precision: match, merge, summarise. Nothing here imports torch."""

# These are here because the commands need them before they import NumPy.
IOU_TYPES = ("bbox", "segm", "keypoints", "boundary", "rotated")
SHAPE_FIELDS = {"segm": ("masks",), "boundary": ("masks",), "keypoints": ("keypoints",)}
"""What a reader must keep for an `iou_type`, beyond the boxes."""
