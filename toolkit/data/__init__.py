"""Catalogs, samplers, mappers and loaders."""

from toolkit.data import datasets, detection_utils, samplers, transforms
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.data.collate import pseudo_collate
from toolkit.data.common import DatasetFromList, MapDataset, ToIterableDataset
from toolkit.data.dataset_mapper import DatasetMapper

__all__ = [
    "DatasetCatalog",
    "DatasetFromList",
    "DatasetMapper",
    "MapDataset",
    "Metadata",
    "MetadataCatalog",
    "ToIterableDataset",
    "datasets",
    "detection_utils",
    "pseudo_collate",
    "samplers",
    "transforms",
]
