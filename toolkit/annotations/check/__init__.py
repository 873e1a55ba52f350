"""Summarise a dataset and find everything that is wrong with it."""

from toolkit.annotations.check.dataset import check_dataset

__all__ = ["check_dataset"]
