"""Catalogs, samplers, mappers and loaders."""

from toolkit.data import datasets, detection_utils, samplers, transforms
from toolkit.data.build import (
    build_batch_data_loader,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
    load_proposals_into_dataset,
    print_instances_class_histogram,
)
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.data.collate import pseudo_collate
from toolkit.data.common import DatasetFromList, MapDataset, ToIterableDataset
from toolkit.data.dataset_mapper import DatasetMapper
from toolkit.data.loading import Loader
from toolkit.data.records import RecordList

__all__ = [
    "DatasetCatalog",
    "DatasetFromList",
    "DatasetMapper",
    "Loader",
    "MapDataset",
    "Metadata",
    "MetadataCatalog",
    "RecordList",
    "ToIterableDataset",
    "build_batch_data_loader",
    "build_detection_test_loader",
    "build_detection_train_loader",
    "datasets",
    "detection_utils",
    "get_detection_dataset_dicts",
    "load_proposals_into_dataset",
    "print_instances_class_histogram",
    "pseudo_collate",
    "samplers",
    "transforms",
]
