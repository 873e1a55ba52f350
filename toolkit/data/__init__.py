"""Catalogs, samplers, mappers and loaders."""

from toolkit.data import samplers
from toolkit.data.collate import pseudo_collate
from toolkit.data.common import DatasetFromList, MapDataset, ToIterableDataset

__all__ = [
    "DatasetFromList",
    "MapDataset",
    "ToIterableDataset",
    "pseudo_collate",
    "samplers",
]
