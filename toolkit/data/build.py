"""Loaders for training and testing, from explicit arguments or from a yacs config."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from toolkit.config import configurable
from toolkit.data.collate import trivial_batch_collator
from toolkit.data.common import DatasetFromList, MapDataset, is_stream
from toolkit.data.dataset_mapper import DatasetMapper
from toolkit.data.detection_utils import check_metadata_consistency
from toolkit.data.image_cache import ImageCache
from toolkit.data.loading import Loader
from toolkit.data.records.dataset_dicts import (
    filter_images_with_few_keypoints,
    filter_images_with_only_crowd_annotations,
    get_detection_dataset_dicts,
    load_proposals_into_dataset,
    print_instances_class_histogram,
)
from toolkit.data.records.record_list import RecordList
from toolkit.data.samplers import (
    InferenceSampler,
    RandomSubsetTrainingSampler,
    RepeatFactorTrainingSampler,
    TrainingSampler,
)
from toolkit.data.samplers.base import SeededSampler
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.seeding import worker_init_reset_seed

__all__ = [
    "build_batch_data_loader",
    "build_detection_test_loader",
    "build_detection_train_loader",
    "check_metadata_consistency",
    "filter_images_with_few_keypoints",
    "filter_images_with_only_crowd_annotations",
    "get_detection_dataset_dicts",
    "load_proposals_into_dataset",
    "print_instances_class_histogram",
    "trivial_batch_collator",
    "worker_init_reset_seed",
]

Mapper = Callable[[Any], Any]
CacheSize = ImageCache | int | float | str | None


def build_batch_data_loader(
    dataset: Any,
    sampler: Iterable[int] | None,
    total_batch_size: int,
    *,
    drop_last: bool = True,
    single_gpu_batch_size: int | None = None,
    **kwargs: Any,
) -> Loader:
    """A loader whose batches on all ranks together have `total_batch_size` samples.

    Args:
        dataset: indexable, or an IterableDataset with `sampler=None`.
        single_gpu_batch_size: each rank's batch size, given in place of `total_batch_size` (then 0).
        kwargs: any option of `Loader`, such as `aspect_ratio_grouping`, `num_workers` and `seed`.
    """
    if not single_gpu_batch_size:
        return Loader(dataset, sampler, total_batch_size=total_batch_size, drop_last=drop_last, **kwargs)
    if total_batch_size:
        raise InputError("Give either `total_batch_size` or `single_gpu_batch_size`, and 0 for the other.")
    return Loader(dataset, sampler, single_gpu_batch_size, drop_last=drop_last, **kwargs)


def _mapped(dataset: Any, mapper: Mapper | None, image_cache: CacheSize) -> Any:
    if image_cache:
        if mapper is None:
            raise InputError("image_cache serves the images that a mapper reads, so it needs a `mapper`.")
        cache = image_cache if isinstance(image_cache, ImageCache) else ImageCache(image_cache)
        mapper = cache.around(mapper)
    if isinstance(dataset, (list, RecordList)):
        dataset = DatasetFromList(dataset)
    return dataset if mapper is None else MapDataset(dataset, mapper)


def _training_records(cfg: Any, names: Any, proposal_files: Any) -> Any:
    return get_detection_dataset_dicts(
        names,
        filter_empty=cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS,
        min_keypoints=cfg.MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE if cfg.MODEL.KEYPOINT_ON else 0,
        proposal_files=proposal_files if cfg.MODEL.LOAD_PROPOSALS else None,
    )


def _category_factors(cfg: Any, records: Any) -> torch.Tensor:
    return RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
        records, cfg.DATALOADER.REPEAT_THRESHOLD, sqrt=cfg.DATALOADER.REPEAT_SQRT
    )


def _dataset_factors(cfg: Any, size: int, by_category: bool) -> torch.Tensor:
    """A factor for each record from DATASETS.TRAIN_REPEAT_FACTOR, which pairs names with factors."""
    factor_of = dict(cfg.DATASETS.TRAIN_REPEAT_FACTOR)
    if set(factor_of) != set(cfg.DATASETS.TRAIN):
        raise InputError(
            f"DATASETS.TRAIN_REPEAT_FACTOR must pair a factor with each of {cfg.DATASETS.TRAIN}, "
            f"but names {list(factor_of)}."
        )
    pieces = []
    for name in cfg.DATASETS.TRAIN:
        records = _training_records(cfg, name, None)
        piece = _category_factors(cfg, records) if by_category else torch.ones(len(records))
        pieces.append(piece * factor_of[name])
    factors = torch.cat(pieces)
    if len(factors) != size:
        raise InputError("A weighted sampler needs the datasets of DATASETS.TRAIN. Pass `sampler` instead.")
    return factors / factors.min() if by_category else factors


def _sampler_from_config(cfg: Any, dataset: Any) -> Iterable[int]:
    size = len(dataset)
    repeating = partial(RepeatFactorTrainingSampler, seed=0)
    builders: dict[str, Callable[[], SeededSampler]] = {
        "TrainingSampler": lambda: TrainingSampler(size, seed=0),
        "RandomSubsetTrainingSampler": lambda: RandomSubsetTrainingSampler(
            size, cfg.DATALOADER.RANDOM_SUBSET_RATIO
        ),
        "RepeatFactorTrainingSampler": lambda: repeating(_category_factors(cfg, dataset)),
        "WeightedTrainingSampler": lambda: repeating(_dataset_factors(cfg, size, by_category=False)),
        "WeightedCategoryTrainingSampler": lambda: repeating(_dataset_factors(cfg, size, by_category=True)),
    }
    if (name := cfg.DATALOADER.SAMPLER_TRAIN) not in builders:
        raise unknown_name("DATALOADER.SAMPLER_TRAIN", name, builders)
    return builders[name]().seeded_by_loader()


def _train_loader_from_config(
    cfg: Any, mapper: Mapper | None = None, *, dataset: Any = None, sampler: Iterable[int] | None = None
) -> dict[str, Any]:
    if dataset is None:
        dataset = _training_records(cfg, cfg.DATASETS.TRAIN, cfg.DATASETS.PROPOSAL_FILES_TRAIN)
    if sampler is None and not is_stream(dataset):
        sampler = _sampler_from_config(cfg, dataset)
    return {
        "dataset": dataset,
        "sampler": sampler,
        "mapper": DatasetMapper(cfg, True) if mapper is None else mapper,
        "total_batch_size": cfg.SOLVER.IMS_PER_BATCH,
        "aspect_ratio_grouping": cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        "num_workers": cfg.DATALOADER.NUM_WORKERS,
    }


@configurable(from_config=_train_loader_from_config)
def build_detection_train_loader(
    dataset: Any,
    *,
    mapper: Mapper | None,
    sampler: Iterable[int] | None = None,
    total_batch_size: int,
    aspect_ratio_grouping: bool = True,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    image_cache: CacheSize = None,
    **kwargs: Any,
) -> Loader:
    """A loader of lists of mapped samples. It can also be called as `(cfg, mapper=None)`.

    Args:
        dataset: a list of records, an indexable Dataset or an IterableDataset.
        mapper: turns a record into a sample, or returns None to have another drawn in its place.
        sampler: by default a `TrainingSampler`, which never ends.
        image_cache: memory in which this rank keeps decoded images, such as "8GB", or an `ImageCache`.
        kwargs: any option of `Loader` or `build_batch_data_loader`, such as `seed` and `pin_memory`.
    """
    dataset = _mapped(dataset, mapper, image_cache)
    if sampler is None and not is_stream(dataset):
        sampler = TrainingSampler(len(dataset), seed=0).seeded_by_loader()
    return build_batch_data_loader(
        dataset,
        sampler,
        total_batch_size,
        aspect_ratio_grouping=aspect_ratio_grouping,
        num_workers=num_workers,
        collate_fn=collate_fn,
        **kwargs,
    )


def _test_loader_from_config(cfg: Any, dataset_name: Any, mapper: Mapper | None = None) -> dict[str, Any]:
    names = [dataset_name] if isinstance(dataset_name, str) else dataset_name
    proposal_files = None
    if cfg.MODEL.LOAD_PROPOSALS:
        file_of = dict(zip(cfg.DATASETS.TEST, cfg.DATASETS.PROPOSAL_FILES_TEST, strict=False))
        if missing := [name for name in names if name not in file_of]:
            raise InputError(
                f"MODEL.LOAD_PROPOSALS needs {missing[0]!r} in DATASETS.TEST, and its file at the same place "
                "in DATASETS.PROPOSAL_FILES_TEST."
            )
        proposal_files = [file_of[name] for name in names]
    return {
        "dataset": get_detection_dataset_dicts(names, filter_empty=False, proposal_files=proposal_files),
        "mapper": DatasetMapper(cfg, False) if mapper is None else mapper,
        "num_workers": cfg.DATALOADER.NUM_WORKERS,
    }


@configurable(from_config=_test_loader_from_config)
def build_detection_test_loader(
    dataset: Any,
    *,
    mapper: Mapper | None,
    sampler: Iterable[int] | None = None,
    batch_size: int = 1,
    num_workers: int = 0,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    image_cache: CacheSize = None,
    **kwargs: Any,
) -> Loader:
    """A loader that gives each sample once, on one rank. It can also be called as `(cfg, dataset_name)`.

    Args:
        mapper: turns a record into a sample. It is an error for it to return None.
        sampler: by default an `InferenceSampler`.
        batch_size: samples in a batch on each rank. The last batch may have fewer.
        image_cache: as in `build_detection_train_loader`.
        kwargs: any option of `Loader`.
    """
    dataset = _mapped(dataset, mapper, image_cache)
    if sampler is None and not is_stream(dataset):
        sampler = InferenceSampler(len(dataset))
    return Loader(
        dataset, sampler, batch_size, num_workers=num_workers, collate_fn=collate_fn, training=False, **kwargs
    )
