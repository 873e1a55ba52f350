import pytest
import torch

from toolkit.modeling import detector_postprocess, sem_seg_postprocess
from toolkit.structures import Boxes, Instances, ROIMasks


@pytest.mark.parametrize("masks", [torch.ones(2, 1, 28, 28), ROIMasks(torch.ones(2, 28, 28))])
def test_detections_are_scaled_and_clipped_in_a_copy(masks):
    boxes, points = [[2, 1, 12, 3], [11, 0, 13, 2]], [[[1, 2, 0.5]]] * 2
    given = Instances((5, 10), pred_boxes=Boxes(boxes), pred_masks=masks, pred_keypoints=torch.tensor(points))
    resized = detector_postprocess(given, 15, torch.tensor(20))
    assert (resized.image_size, resized.pred_boxes.tensor.tolist()) == ((15, 20), [[4, 3, 20, 9]])
    assert resized.pred_keypoints.tolist() == [[[2, 6, 0.5]]]
    assert resized.pred_masks.shape == (1, 15, 20)
    assert resized.pred_masks.sum() == resized.pred_masks[0, 3:9, 4:].sum() == 6 * 16
    assert (given.pred_boxes.tensor.tolist(), given.pred_keypoints.tolist()) == (boxes, points)


def test_instances_need_boxes():
    with pytest.raises(ValueError, match="pred_boxes or proposal_boxes"):
        detector_postprocess(Instances((5, 5), scores=torch.ones(1)), 5, 5)


@pytest.mark.parametrize("size", [(2, 3), (7, 5)])
def test_padding_does_not_reach_the_class_scores(size):
    padded = torch.full((2, 4, 4), torch.nan)
    padded[:, :2, :3] = 1
    torch.testing.assert_close(sem_seg_postprocess(padded, (2, 3), *size), torch.ones(2, *size))


def test_class_scores_are_resized_as_by_torch():
    generator = torch.Generator().manual_seed(0)
    for limit in [3, 40] * 40 + [700]:
        height, width, *size = torch.randint(1, limit, (4,), generator=generator).tolist()
        padded = torch.rand(3, height + 2, width + 1, generator=generator)
        expected = torch.nn.functional.interpolate(padded[None, :, :height, :width], size, mode="bilinear")[0]
        for given in (padded, padded.double(), padded.mT.contiguous().mT, padded.clone().requires_grad_()):
            resized = sem_seg_postprocess(given, (height, width), *size)
            assert (resized.dtype, resized.requires_grad) == (given.dtype, given.requires_grad)
            torch.testing.assert_close(resized.float(), expected, rtol=0, atol=1e-6 * max(limit, 10))


@pytest.mark.parametrize("shape", [(1, 80, 28, 28), (1, 5, 10)])
def test_masks_of_every_class_or_of_the_whole_image_are_refused(shape):
    given = Instances((5, 10), pred_boxes=Boxes([[2, 1, 8, 3]]), pred_masks=torch.ones(shape))
    with pytest.raises(ValueError, match="one mask within each box"):
        detector_postprocess(given, 5, 10)
