"""Read COCO annotations and results, from a file or from parsed JSON, into an annotation table."""

from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.formats.coco.results import read_coco_results

__all__ = ["read_coco", "read_coco_results"]
