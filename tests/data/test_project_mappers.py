"""Mappers and loader builders in the styles of research projects, from records to batches."""

import copy
import itertools
import operator

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from toolkit import data
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.data.build import worker_init_reset_seed
from toolkit.data.common import AspectRatioGroupedDataset
from toolkit.data.datasets.shapes import register_shapes
from toolkit.data.samplers import TrainingSampler
from toolkit.structures import BitMasks


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    register_shapes("project_mappers", tmp_path_factory.mktemp("shapes"), num_images=6, seed=0)
    yield "project_mappers"
    data.DatasetCatalog.remove("project_mappers")
    data.MetadataCatalog.remove("project_mappers")


class Shift(T.Transform):
    """Changes coordinates in place, as fvcore's transforms do."""

    def __init__(self, x):
        self._set_attributes(locals())

    def apply_image(self, img):
        return img[:, self.x :]

    def apply_coords(self, coords):
        coords[:, 0] -= self.x
        return coords


class RandomShift(T.TransformGen):
    def __init__(self, most):
        self._init(locals())

    def get_transform(self, img):
        return Shift(int(self._rand_range(self.most)))


def two_views(record):
    """Builds its pipeline for each sample, edits its arrays in place, and returns unusual objects."""
    record = copy.deepcopy(record)
    image = utils.read_image(record["file_name"], format="RGB")
    utils.check_image_size(record, image)
    steps = [T.RandomFlip(), RandomShift(5), T.ResizeScale(0.8, 1.5, 128, 128), T.FixedSizeCrop((128, 128))]
    image, transforms = T.apply_transform_gens(steps, image)
    for annotation in record["annotations"]:
        annotation.pop("keypoints", None)
    objects = [utils.transform_instance_annotations(a, transforms, (128, 128)) for a in record["annotations"]]
    instances = utils.annotations_to_instances(objects, (128, 128))
    instances.gt_boxes = instances.gt_masks.get_bounding_boxes()
    instances = utils.filter_empty_instances(instances)
    instances.gt_masks = BitMasks.from_polygon_masks(instances.gt_masks, 128, 128).tensor
    weak = {**record, "image": torch.as_tensor(image.copy()).permute(2, 0, 1), "instances": instances}
    image[:16] = 0
    strong = {**weak, "image": torch.as_tensor(image).permute(2, 0, 1), "picture": Image.fromarray(image)}
    return {**weak, "strong": strong, "transforms": transforms, "half": weak["image"].bfloat16()}


def contents(sample):
    strong, instances = sample["strong"], sample["instances"]
    assert strong["instances"] is instances
    assert np.array_equal(strong["picture"], strong["image"].permute(1, 2, 0))
    assert torch.equal(sample["half"], sample["image"].bfloat16())
    tensors = sample["image"], strong["image"], instances.gt_boxes.tensor, instances.gt_masks
    return [tensor.numpy().tobytes() for tensor in tensors], sample["transforms"].apply_box(
        [1.0, 2, 3, 4]
    ).tolist()


def test_a_mapper_of_two_views_gives_the_same_in_workers(name):
    def run(workers):
        records = data.get_detection_dataset_dicts(name)
        loader = data.build_detection_train_loader(
            records, mapper=two_views, total_batch_size=2, num_workers=workers, seed=1, pin_memory=True
        )
        kept = list(itertools.islice(loader, 8))
        return [contents(sample) for batch in kept for sample in batch]

    assert run(2) == run(0)


def test_a_builder_on_the_loader_of_torch(name):
    mapper = data.DatasetMapper(True, augmentations=[], image_format="RGB", use_instance_mask=True)
    records = data.get_detection_dataset_dicts(name)
    dataset = data.MapDataset(data.DatasetFromList(records, copy=False), mapper)
    stream = data.ToIterableDataset(dataset, TrainingSampler(len(dataset), seed=0))
    samples = DataLoader(
        stream, num_workers=2, collate_fn=operator.itemgetter(0), worker_init_fn=worker_init_reset_seed
    )
    epoch = [batch[0] for batch in itertools.islice(AspectRatioGroupedDataset(samples, 1), len(records))]
    areas = {sample["image_id"]: sample["instances"].gt_masks.area().tolist() for sample in epoch}
    assert areas == {r["image_id"]: mapper(r)["instances"].gt_masks.area().tolist() for r in records}


def test_a_subclass_may_edit_annotations_in_place_and_skip_the_constructor(name):
    class Widening(data.DatasetMapper):
        def __init__(self):
            self.is_train, self.image_format, self.augmentations = True, "RGB", T.AugmentationList([])
            self.use_instance_mask = self.use_keypoint = self.recompute_boxes = False
            self.instance_mask_format, self.keypoint_hflip_indices, self.proposal_topk = "polygon", None, None

        def _transform_annotations(self, dataset_dict, transforms, image_shape):
            dataset_dict["annotations"][0]["bbox"][2] += 1
            super()._transform_annotations(dataset_dict, transforms, image_shape)

    record = data.DatasetCatalog.get(name)[0]
    original = copy.deepcopy(record)
    assert len(Widening()(record)["instances"]) > 0
    assert record == original
