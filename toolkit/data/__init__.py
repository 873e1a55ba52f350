"""Catalogs, samplers, mappers and loaders. Registering and reading datasets does not import torch."""

from typing import TYPE_CHECKING

from toolkit.data import datasets
from toolkit.data.catalog import DatasetCatalog, Metadata, MetadataCatalog
from toolkit.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from . import detection_utils, samplers, transforms
    from .build import build_batch_data_loader as build_batch_data_loader
    from .build import build_detection_test_loader as build_detection_test_loader
    from .build import build_detection_train_loader as build_detection_train_loader
    from .build import get_detection_dataset_dicts as get_detection_dataset_dicts
    from .build import load_proposals_into_dataset as load_proposals_into_dataset
    from .build import print_instances_class_histogram as print_instances_class_histogram
    from .collate import pseudo_collate as pseudo_collate
    from .common import DatasetFromList as DatasetFromList
    from .common import MapDataset as MapDataset
    from .common import ToIterableDataset as ToIterableDataset
    from .dataset_mapper import DatasetMapper as DatasetMapper
    from .loading import Loader as Loader
    from .records.record_list import RecordList as RecordList

__getattr__, _lazy = lazy_exports(
    __name__,
    {
        "build": [
            "build_batch_data_loader",
            "build_detection_test_loader",
            "build_detection_train_loader",
            "get_detection_dataset_dicts",
            "load_proposals_into_dataset",
            "print_instances_class_histogram",
        ],
        "collate": ["pseudo_collate"],
        "common": ["DatasetFromList", "MapDataset", "ToIterableDataset"],
        "dataset_mapper": ["DatasetMapper"],
        "loading": ["Loader"],
        "records.record_list": ["RecordList"],
    },
)
__all__ = [
    "DatasetCatalog",
    "Metadata",
    "MetadataCatalog",
    "datasets",
    "detection_utils",
    "samplers",
    "transforms",
]
__all__ += _lazy
