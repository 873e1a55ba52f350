"""Pinned batches, and workers that are forked from a process which is using its device."""

import gc
import itertools
import os
import weakref

import pytest
import torch

from tests.data.loading.support import endless_loader, take
from toolkit.data import DatasetCatalog, DatasetMapper, Loader, MapDataset, build_detection_train_loader
from toolkit.data import transforms as T
from toolkit.utils.devices import move_to
from toolkit.utils.seeding import get_rng_state, separate_rng, set_rng_state


def tensors(sample):
    truth = sample["instances"]
    structures = truth.gt_boxes, truth.gt_masks, truth.gt_keypoints
    return sample["image"], sample["sem_seg"], truth.gt_classes, *(each.tensor for each in structures)


@pytest.mark.parametrize("workers", [0, 2])
def test_pinned_batches_reach_the_device_unchanged(device, shapes, workers):
    def batches(**options):
        fields = {"use_instance_mask": True, "instance_mask_format": "bitmask", "use_keypoint": True}
        resize = T.ResizeShortestEdge((100, 200), 400, "range")
        mapper = DatasetMapper(True, augmentations=[resize], image_format="RGB", **fields)
        records = DatasetCatalog.get(shapes)
        loader = build_detection_train_loader(records, mapper=mapper, total_batch_size=2, seed=1, **options)
        return itertools.chain.from_iterable(itertools.islice(loader, 12))

    torch.ones(1, device=device).item()
    # No copy is waited for, so one whose source was used again too early would differ.
    moved = []
    for sample in batches(num_workers=workers, pin_memory=True):
        assert device == "cpu" or all(tensor.is_pinned() for tensor in tensors(sample))
        moved.append(move_to(sample, torch.device(device)))
    for found, wanted in zip(moved, batches(num_workers=0), strict=True):
        for ours, plain in zip(tensors(found), tensors(wanted), strict=True):
            assert ours.device.type == device and ours.cpu().equal(plain)


def test_a_pinning_loader_resumes_at_the_batch_after_the_last_that_was_used(device):
    torch.ones(1, device=device).item()
    first, second = (endless_loader(num_workers=1, pin_memory=True) for _ in range(2))
    begun = take(first, 3)
    second.load_state_dict(first.state_dict())
    assert begun + take(second, 4) == take(endless_loader(), 7)


def test_a_worker_frees_none_of_its_parents_garbage(device, monkeypatch):
    def fork_beside_garbage(fork=os.fork):
        cycle = [torch.ones(9, pin_memory=device != "cpu")]
        cycle.append(cycle)
        cycle[0].to(device, non_blocking=True)
        garbage.append(weakref.ref(cycle[0]))
        del cycle
        if not (child := fork()):
            gc.set_threshold(1)
        return child

    garbage = []
    monkeypatch.setattr(os, "fork", fork_beside_garbage)
    dataset = MapDataset([0], lambda _: garbage[0]() is not None)
    assert [*Loader(dataset, num_workers=1, multiprocessing_context="fork")] == [[True]]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_devices_random_numbers_are_saved_and_left_alone(device, workers):
    torch.rand(3, device=device)
    state, wanted = get_rng_state(), torch.rand(5, device=device)
    set_rng_state(state)
    take(endless_loader(num_workers=workers, pin_memory=True), 2)
    with separate_rng():
        torch.rand(7, device=device)
    assert torch.rand(5, device=device).equal(wanted)
