"""Inputs and transforms as research projects write them for Detectron2."""

import numpy as np
import pytest
from PIL import Image

from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.structures import BoxMode

IMAGE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def annotation(**fields):
    return {"bbox": [0, 0, 1, 1], "bbox_mode": BoxMode.XYXY_ABS, **fields}


def test_an_input_need_not_call_its_base():
    class WithDepth(T.AugInput):
        def __init__(self, image, depth):
            self.image, self.depth = image, depth

        def transform(self, tfm):
            self.image, self.depth = tfm.apply_image(self.image), tfm.apply_segmentation(self.depth)

    aug_input = WithDepth(IMAGE, IMAGE[..., 0])
    T.AugmentationList([T.RandomFlip(1.0)])(aug_input)
    assert np.array_equal(aug_input.image, IMAGE[:, ::-1])
    assert np.array_equal(aug_input.depth, IMAGE[:, ::-1, 0])


def test_transforms_may_pass_a_pillow_image_between_them():
    steps = [T.ColorTransform(Image.fromarray), T.ColorTransform(np.array), T.RandomFlip(1.0)]
    assert np.array_equal(T.apply_augmentations(steps, IMAGE)[0], IMAGE[:, ::-1])


@pytest.fixture
def register(monkeypatch):
    def register_for_this_test(kind, name, function):
        monkeypatch.setattr(kind, f"apply_{name}", None)
        kind.register_type(name, function)

    return register_for_this_test


def test_register_type_replaces_a_built_in_rule(register):
    register(T.HFlipTransform, "segmentation", lambda transform, labels: labels[:, ::-1] + 1)
    register(T.HFlipTransform, "box", lambda transform, boxes: boxes + 1)
    aug_input = T.AugInput(IMAGE, sem_seg=IMAGE[..., 0])
    transforms = T.AugmentationList([T.Resize(4), T.RandomFlip(1.0)])(aug_input)
    assert np.array_equal(aug_input.sem_seg, IMAGE[:, ::-1, 0] + 1)
    assert np.array_equal(aug_input.image, IMAGE[:, ::-1])
    moved = utils.transform_instance_annotations(annotation(), transforms, (4, 4))
    assert moved["bbox"].tolist() == [1, 1, 2, 2]


def test_a_transform_may_have_its_own_method_named_apply_mask():
    class GridMask(T.ColorTransform):
        def __init__(self):
            super().__init__(self.apply_mask)

        def apply_mask(self, image):
            return image * 0

    moved = utils.transform_instance_annotations(annotation(segmentation=np.ones((4, 4))), GridMask(), (4, 4))
    assert moved["segmentation"].all()


def test_a_resize_to_the_same_size_gives_a_copy():
    resized, _ = T.apply_augmentations([T.Resize(4)], IMAGE)
    assert np.array_equal(resized, IMAGE)
    assert not np.shares_memory(resized, IMAGE)


def test_an_input_may_keep_its_attributes_behind_properties():
    def kept(name):
        return property(lambda self: self.data[name], lambda self, value: self.data.update({name: value}))

    class Stored(T.AugInput):
        data, image, boxes, sem_seg = {}, kept("image"), kept("boxes"), kept("sem_seg")

    aug_input = Stored(IMAGE, boxes=np.array([[0.0, 0, 1, 1]]), sem_seg=IMAGE[..., 0])
    T.AugmentationList([T.RandomFlip(1.0), T.Resize(4)])(aug_input)
    assert np.array_equal(aug_input.image, IMAGE[:, ::-1])
    assert np.array_equal(aug_input.sem_seg, IMAGE[:, ::-1, 0])
    assert aug_input.boxes.tolist() == [[3, 0, 4, 1]]
