"""Loaders for common dataset layouts. Importing this package registers the built-in datasets."""

from toolkit.data.datasets import builtin as builtin
from toolkit.data.datasets.coco import load_coco_json, register_coco_instances
from toolkit.data.datasets.table_dataset import TableDataset

__all__ = ["TableDataset", "load_coco_json", "register_coco_instances"]
