"""Why AP is what it is, and whether a difference is real. Nothing here imports torch."""

BACKGROUND_IOU = 0.1
