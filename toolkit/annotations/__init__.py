"""The annotation table, run-length masks, and a reader and a writer for each format."""

from toolkit.annotations.coco import read_coco as read_dataset
from toolkit.annotations.coco import read_coco_results as read_predictions

__all__ = ["read_dataset", "read_predictions"]
