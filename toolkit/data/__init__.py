"""Catalogs, samplers, mappers and loaders."""

from toolkit.data import datasets, samplers
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.data.collate import pseudo_collate
from toolkit.data.common import DatasetFromList, MapDataset, ToIterableDataset

__all__ = [
    "DatasetCatalog",
    "DatasetFromList",
    "MapDataset",
    "Metadata",
    "MetadataCatalog",
    "ToIterableDataset",
    "datasets",
    "pseudo_collate",
    "samplers",
]
