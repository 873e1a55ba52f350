from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.data.loading.support import Stream
from toolkit import model_zoo
from toolkit.config import get_cfg, instantiate
from toolkit.data import (
    DatasetCatalog,
    DatasetFromList,
    DatasetMapper,
    ToIterableDataset,
    build_batch_data_loader,
    build_detection_test_loader,
    build_detection_train_loader,
    samplers,
)
from toolkit.data import transforms as T
from toolkit.data.benchmark import DataLoaderBenchmark
from toolkit.data.datasets.shapes import register_shapes
from toolkit.utils.errors import InputError, ToolkitError, UnknownNameError


@pytest.fixture
def shapes(tmp_path, clean_catalogs):
    register_shapes("shapes", tmp_path, 6)
    return DatasetCatalog.get("shapes")


@pytest.fixture
def cfg(shapes):
    cfg = get_cfg()
    cfg.DATASETS.TRAIN = ("shapes",)
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (64,), 32
    cfg.SOLVER.IMS_PER_BATCH, cfg.DATALOADER.NUM_WORKERS = 3, 0
    return cfg


def mapper(is_train=True, **options):
    augmentations = [T.ResizeShortestEdge((100, 200)), T.RandomFlip()]
    return DatasetMapper(is_train, augmentations=augmentations, image_format="BGR", **options)


@pytest.mark.parametrize("iterable", [False, True])
def test_the_standard_recipe(coco_val_100, iterable):
    config = model_zoo.get_config("common/data/coco.py").dataloader.train
    config.dataset.names, config.num_workers = coco_val_100, 1
    arguments = {key: instantiate(value) for key, value in config.items() if key != "_target_"}
    if iterable:
        records = DatasetFromList(arguments["dataset"])
        arguments["dataset"] = ToIterableDataset(records, samplers.TrainingSampler(len(records)))
    batch = next(iter(build_detection_train_loader(**arguments)))
    assert len(batch) == 16
    assert len({sample["width"] > sample["height"] for sample in batch}) == 1
    for sample in batch:
        image, instances = sample["image"], sample["instances"]
        assert (image.dtype, image.is_contiguous()) == (torch.uint8, True)
        assert image.shape == (3, *instances.image_size)
        assert len(instances.gt_masks) == len(instances.gt_boxes) > 0


@pytest.mark.parametrize("mask_format", ["polygon", "bitmask"])
def test_real_samples_are_the_same_from_workers_also_without_objects(shapes, mask_format):
    shapes[0]["annotations"] = []

    def load(workers):
        with_masks = mapper(use_instance_mask=True, instance_mask_format=mask_format)
        loader = build_detection_train_loader(
            shapes, mapper=with_masks, total_batch_size=2, num_workers=workers, seed=0
        )
        fields = []
        for sample in [sample for batch in islice(loader, 9) for sample in batch]:
            instances = sample["instances"]
            masks = instances.gt_masks.tensor if mask_format == "bitmask" else instances.gt_masks.polygons
            fields.append([sample["image"], instances.gt_boxes.tensor, instances.gt_classes, masks])
        return fields

    expected = load(0)
    torch.testing.assert_close(load(2), expected, rtol=0, atol=0)
    assert any(len(boxes) == len(masks) == 0 for _, boxes, _, masks in expected)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"not an image")])
def test_an_unreadable_image_is_named(shapes, damage):
    damage(Path(shapes[3]["file_name"]))
    with pytest.raises((FileNotFoundError, ToolkitError), match=Path(shapes[3]["file_name"]).name):
        list(build_detection_test_loader(shapes, mapper=mapper(False), num_workers=2))


@pytest.mark.parametrize("workers", [0, 3])
def test_each_sample_comes_once_and_in_order(workers):
    def flat(loader):
        batches = list(loader)
        assert len(batches) == len(loader)
        return [sample for batch in batches for sample in batch]

    numbers = DatasetFromList(list(range(50)))
    sampler = samplers.InferenceSampler(50)
    assert flat(build_batch_data_loader(numbers, sampler, 8, num_workers=workers)) == list(range(48))
    everything = build_batch_data_loader(numbers, sampler, 0, single_gpu_batch_size=8, drop_last=False)
    assert flat(everything) == list(range(50))
    for dataset, options in [
        (numbers, {"sampler": sampler, "batch_size": 4}),
        (list(range(50)), {}),
        (ToIterableDataset(numbers, sampler), {}),
    ]:
        loader = build_detection_test_loader(
            dataset=dataset, mapper=lambda x: -x, num_workers=workers, **options
        )
        assert flat(loader) == [-x for x in range(50)]
    stream = build_detection_test_loader(Stream(range(5)), mapper=str, num_workers=workers, collate_fn=tuple)
    assert list(stream) == [(x,) for x in "01234"]


def test_a_torch_loader_can_be_the_stream():
    stream = torch.utils.data.DataLoader(range(5), batch_size=None, num_workers=2)
    loader = build_detection_test_loader(stream, mapper=str, batch_size=3, num_workers=1)
    assert (len(loader), list(loader)) == (2, [["0", "1", "2"], ["3", "4"]])


def test_a_given_seed_decides_the_order_and_draws_nothing_global(cfg, shapes):
    def order(seed):
        loaders = [
            build_detection_train_loader(cfg, mapper=dict, seed=seed),
            build_detection_train_loader(shapes, mapper=dict, total_batch_size=3, seed=seed),
        ]
        return [[sample["image_id"] for batch in islice(each, 6) for sample in batch] for each in loaders]

    np.random.seed(0)
    first, second = order(1), order(2)
    assert first[0] == first[1] != second[0] == second[1]
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_yacs_configs(cfg):
    loader = build_detection_train_loader(cfg, seed=3)
    batch = next(iter(loader))
    assert [min(sample["image"].shape[1:]) for sample in batch] == [64] * 3
    assert loader.seed == 3
    assert "annotations" in next(iter(build_detection_train_loader(cfg, mapper=dict)))[0]
    samples = [sample for [sample] in build_detection_test_loader(cfg, "shapes")]
    assert [min(sample["image"].shape[1:]) for sample in samples] == [32] * 6
    assert "instances" not in samples[0]


@pytest.mark.parametrize(
    ("name", "distinct", "share_of_second"),
    [
        ("RandomSubsetTrainingSampler", 4, None),
        ("RepeatFactorTrainingSampler", 8, 0.25),
        ("WeightedTrainingSampler", 8, 0.5),
        ("WeightedCategoryTrainingSampler", 8, 0.5),
    ],
)
def test_samplers_by_name(cfg, tmp_path, name, distinct, share_of_second):
    register_shapes("few", tmp_path, 2)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TRAIN_REPEAT_FACTOR = ("shapes", "few"), [("few", 3), ("shapes", 1)]
    cfg.DATALOADER.SAMPLER_TRAIN, cfg.DATALOADER.RANDOM_SUBSET_RATIO = name, 0.5
    indices = list(islice(build_detection_train_loader(cfg).sampler, 48))
    assert len(set(indices)) == distinct
    assert share_of_second in (None, sum(index >= 6 for index in indices) / 48)


def test_bad_arguments(cfg):
    cfg.DATALOADER.SAMPLER_TRAIN = "TrainSampler"
    with pytest.raises(UnknownNameError, match="TrainingSampler"):
        build_detection_train_loader(cfg)
    for call, message in [
        (lambda: build_batch_data_loader([1], None, 0), "positive multiple"),
        (lambda: build_batch_data_loader([1], None, 2, single_gpu_batch_size=2), "either"),
        (lambda: build_batch_data_loader(Stream([1]), [0], 1), "must be None"),
        (lambda: build_batch_data_loader([1], None, 1, num_workers=-1), "num_workers"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_data_loader_benchmark(shapes):
    benchmark = DataLoaderBenchmark(shapes, mapper=mapper(), total_batch_size=2, num_workers=1)
    for stage in ("dataset", "mapper", "workers", "IPC", "distributed"):
        mean, times = getattr(benchmark, f"benchmark_{stage}")(3, warmup=1)
        assert mean == pytest.approx(sum(times) / 3)
