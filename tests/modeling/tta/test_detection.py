import pytest
import torch
from torch import nn

from toolkit.config import get_cfg
from toolkit.data import pseudo_collate
from toolkit.engine import Runner
from toolkit.evaluation import DatasetEvaluator
from toolkit.modeling import (
    BaseModel,
    DatasetMapperTTA,
    DetectionTTA,
    detector_postprocess,
    sem_seg_postprocess,
)
from toolkit.structures import BitMasks, Boxes, Instances, RotatedBoxes

BOX = [8.0, 4, 24, 20]


def sample(scale=1):
    """A white square in the left of a 40 x 64 image, which the loader may have enlarged."""
    image = torch.zeros(3, 40 * scale, 64 * scale, dtype=torch.uint8)
    image[:, 4 * scale : 20 * scale, 8 * scale : 24 * scale] = 255
    return {"image": image, "height": 40, "width": 64}


class SquareFinder(nn.Module):
    """Keypoints are the square's upper corners. `output` is the frame of the results."""

    def __init__(self, output="original"):
        super().__init__()
        self.output = output

    def forward(self, batch):
        return [self.find(each) for each in batch]

    def find(self, each):
        mask = each["image"][0] > 127
        boxes = BitMasks(mask[None]).get_bounding_boxes()
        left, top, right, _ = boxes.tensor[0]
        found = Instances(tuple(mask.shape), pred_boxes=boxes, scores=torch.tensor([0.8]))
        found.pred_classes, found.pred_keypoints = (
            torch.tensor([2]),
            torch.tensor([[[left, top, 1], [right, top, 1]]]),
        )
        found.pred_masks = mask[None] if self.output == "view" else torch.ones(1, 1, 28, 28)
        scores = torch.stack([~mask, mask]).float()
        if self.output == "original":
            found = detector_postprocess(found, each["height"], each["width"])
            scores = sem_seg_postprocess(scores, mask.shape, each["height"], each["width"])
        return {"instances": found, "sem_seg": mask.long() if self.output == "within boxes" else scores}


@pytest.mark.parametrize("merge", ["nms", "wbf"])
@pytest.mark.parametrize("output", ["original", "view", "within boxes"])
def test_every_view_maps_back_to_the_same_object(merge, output):
    seen = []

    class Watched(DetectionTTA):
        def merge_preds(self, data_samples_list):
            seen.extend(list(views) for views in data_samples_list)
            return super().merge_preds(seen)

    model = Watched(SquareFinder(output), (20, 40, 120), 160, merge=merge, keypoint_hflip_indices=[1, 0])
    merged = model.eval()([sample(), sample(2)])
    square = sample()["image"][0] > 0
    assert [len(views) for views in seen] == [6, 6]
    for prediction in [*merged, *seen[0], *seen[1]]:
        found, classes = prediction["instances"], prediction["sem_seg"]
        assert (found.image_size, found.pred_classes.tolist()) == ((40, 64), [2])
        torch.testing.assert_close(found.pred_boxes.tensor, torch.tensor([BOX]))
        torch.testing.assert_close(found.scores, torch.tensor([0.8]))
        torch.testing.assert_close(found.pred_keypoints, torch.tensor([[[8.0, 4, 1], [24, 4, 1]]]))
        assert torch.equal(found.pred_masks, square[None])
        assert ((classes.argmax(0) if classes.ndim == 3 else classes) != square).sum() <= 4


class Scripted(nn.Module):
    """Gives the same predictions for every view, so that the mirror's land elsewhere."""

    def __init__(self, boxes, **fields):
        super().__init__()
        fields = {"scores": torch.linspace(0.9, 0.5, len(boxes)), **fields}
        self.found = Instances((40, 64), pred_boxes=boxes, pred_classes=torch.arange(len(boxes)), **fields)

    def forward(self, batch):
        return [{"instances": self.found, "note": each["image"][0, 4, 8].item()} for each in batch]


def merged(model, **options):
    [output] = DetectionTTA(model, **options).eval()([sample()])
    assert output["note"] == 255
    return output["instances"]


def test_rotated_boxes_turn_the_other_way_in_a_mirror():
    model = Scripted(RotatedBoxes([[10, 20, 16, 4, 30], [32, 20, 30, 10, 2]]))
    for merge, angle in (("nms", 2), ("wbf", 0)):
        boxes = merged(model, merge=merge).pred_boxes
        assert isinstance(boxes, RotatedBoxes)
        assert sorted(boxes.tensor.tolist()) == [
            [10, 20, 16, 4, 30],
            [32, 20, 30, 10, angle],
            [54, 20, 16, 4, -30],
        ]


def test_nms_keeps_the_best_and_fusion_averages():
    model = Scripted(Boxes([[20, 0, 42, 9], BOX]), pred_masks=torch.zeros(2, 40, 64))
    model.found.pred_masks[0, :9, 20:42] = 1
    best, fused = merged(model), merged(model, merge="wbf")
    assert best.pred_boxes.tensor.tolist() == [[20, 0, 42, 9], BOX, [40, 4, 56, 20]]
    assert fused.pred_boxes.tensor[0].tolist() == [21, 0, 43, 9]
    assert fused.scores.tolist() == pytest.approx([0.9, 0.25, 0.25])
    assert fused.pred_masks[0, 0, 19:23].tolist() == [0, 0.5, 0.5, 1]
    assert len(merged(model, max_detections=2)) == len(merged(model, merge="wbf", max_detections=2)) == 2
    assert model.found.pred_boxes.tensor.tolist() == [[20, 0, 42, 9], BOX]


@pytest.mark.parametrize("merge", ["nms", "wbf"])
def test_no_detections(merge):
    empty = {"pred_masks": torch.zeros(0, 40, 64, dtype=torch.bool), "pred_keypoints": torch.zeros(0, 2, 3)}
    found = merged(Scripted(Boxes([]), **empty), merge=merge, keypoint_hflip_indices=[1, 0])
    assert (found.pred_masks.shape, found.pred_keypoints.shape) == ((0, 40, 64), (0, 2, 3))


def test_keypoints_are_not_flipped_without_knowing_left_from_right():
    with pytest.raises(ValueError, match="keypoint_hflip_indices"):
        DetectionTTA(SquareFinder()).eval()([sample()])


def test_the_mappers_transforms_lead_from_the_original_to_each_view():
    cfg = get_cfg()
    cfg.TEST.AUG.MIN_SIZES, cfg.TEST.AUG.MAX_SIZE = (20, 120), 160
    given = {**sample(2), "proposals": Instances((80, 128), proposal_boxes=Boxes(2 * torch.tensor([BOX])))}
    views = DatasetMapperTTA(cfg)(given)
    assert [view["image"].shape[1:] for view in views] == [(20, 32)] * 2 + [(100, 160)] * 2
    for view in views:
        square = BitMasks(view["image"][:1] > 127).get_bounding_boxes().tensor.tolist()
        assert view["transforms"].apply_box([BOX]).tolist() == square
        assert view["proposals"].proposal_boxes.tensor.tolist() == square
    assert given.keys() == {"image", "height", "width", "proposals"}


def test_a_base_model_gets_its_fields_collated():
    class Fields(BaseModel):
        def forward(self, image, meta, mode):
            assert meta["pair"] == [(7, 7), tuple(meta["id"])]
            return [
                {**SquareFinder("view").find({"image": each}), "id": n}
                for each, n in zip(image, meta["id"], strict=True)
            ]

    batch = pseudo_collate(
        [{"image": sample(scale)["image"], "meta": {"id": scale, "pair": (7, scale)}} for scale in (1, 2)]
    )
    outputs = DetectionTTA(Fields(), [20, 0], keypoint_hflip_indices=[1, 0]).test_step(batch)
    found = [(output["id"], output["instances"].pred_boxes.tensor.tolist()) for output in outputs]
    assert found == [(1, [BOX]), (2, [[2 * value for value in BOX]])]


def test_the_runners_tta_option_is_for_testing_only():
    class Counter(DatasetEvaluator):
        def process(self, inputs, outputs):
            self.count = len(outputs[0]["instances"])

        def evaluate(self):
            return {"count": self.count}

    cfg = {"model": Scripted(Boxes([BOX])), "test_dataloader": [[sample()]], "test_evaluator": Counter()}
    runner = Runner.from_cfg({**cfg, "tta": {"merge": "wbf"}})
    assert (runner.val(), runner.test()) == ({"count": 1}, {"count": 2})


def test_the_runner_trains_saves_and_loads_the_inner_model(tmp_path):
    class Trainable(Scripted):
        def __init__(self):
            super().__init__(Boxes([BOX]))
            self.weight = nn.Parameter(torch.ones(()))

        def forward(self, batch):
            return self.weight.square() if self.training else super().forward(batch)

    loaders = {"train_dataloader": [[sample()]], "test_dataloader": {"dataset": [sample()]}}
    Runner(
        DetectionTTA(Trainable()), tmp_path, optim_wrapper={"type": "SGD", "lr": 0.25}, max_iter=1, **loaders
    ).train()
    assert torch.load(tmp_path / "model_final.pth")["model"] == {"weight": 0.5}
    runner = Runner(DetectionTTA(Trainable()), init_checkpoint=tmp_path / "model_final.pth", **loaders)
    runner.test()
    assert runner.model.module.weight == 0.5


def test_label_maps_are_voted_on_and_a_tie_goes_to_the_first_view():
    views = [{"sem_seg": torch.tensor([row])} for row in ([5, 5, 5], [0, 7, 5], [2, 7, 0])]
    merge = DetectionTTA(nn.Identity()).merge_preds
    assert merge([views])[0]["sem_seg"].tolist() == [[5, 7, 5]]
    assert merge([views[:2]])[0]["sem_seg"].tolist() == [[5, 5, 5]]


@pytest.mark.parametrize(
    "scores", [(0.9, 0.4), (0.3, 0.8), (0.5, 0.5), (0.5, 0.2, 0.3), (0.4, 0.3, 0.3), (0.2, 0.9, 0.1)]
)
def test_a_fused_mask_has_the_pixels_with_half_of_the_weight(scores):
    masks, weights = (
        torch.rand(len(scores), 6, 8, generator=torch.Generator().manual_seed(0)) > 0.5,
        torch.tensor(scores),
    )
    same = {"pred_boxes": Boxes(torch.tensor([[0, 0, 8, 6]])), "pred_classes": torch.tensor([0])}
    views = [
        {"instances": Instances((6, 8), scores=score, pred_masks=mask, **same)}
        for score, mask in zip(weights[:, None], masks[:, None], strict=True)
    ]
    [merged] = DetectionTTA(torch.nn.Identity(), merge="wbf").merge_preds([views])
    votes = (masks * weights[:, None, None]).sum(0) / weights.sum()
    assert torch.equal(merged["instances"].pred_masks[0], votes > 0.499)


def test_the_models_own_outputs_are_left_alone():
    outputs = [{"sem_seg": torch.full((2, 3, 4), value)} for value in (1.0, 2.0, 6.0)]
    [merged] = DetectionTTA(torch.nn.Identity()).merge_preds([outputs])
    assert [output["sem_seg"].mean() for output in (*outputs, merged)] == [1, 2, 6, 3]


@pytest.mark.parametrize("gradients", [False, True])
def test_class_scores_are_averaged_with_their_gradients(gradients):
    model, scores = torch.nn.Module(), torch.rand(3, 6, 8, requires_grad=gradients)
    model.forward = lambda batch: [{"sem_seg": scores}] * 2
    [merged] = DetectionTTA(model).eval()([{"image": torch.zeros(3, 6, 8)}])
    assert torch.equal(merged["sem_seg"], (scores + scores.flip(-1)) / 2)
    assert merged["sem_seg"].requires_grad == gradients
