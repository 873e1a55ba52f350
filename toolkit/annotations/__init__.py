"""The annotation table, run-length masks, and a reader and a writer for each format."""

from toolkit.annotations.dataset import read_dataset, read_predictions

__all__ = ["read_dataset", "read_predictions"]
