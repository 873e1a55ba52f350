import shutil

import pytest
import torch

from tests.modeling.adapters.networks import save_small_detr
from toolkit.engine import Runner
from toolkit.modeling.adapters import HuggingFaceDetector

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_small_detr(tmp_path_factory.mktemp("detr"))


def own_inputs(model, batch, **options):
    images = [sample["image"].flip(0).permute(1, 2, 0).numpy() for sample in batch]
    return model.processor(images, do_resize=False, return_tensors="pt", **options)


@torch.no_grad()
def test_predictions_equal_the_models_own_pipeline(folder, shapes, samples):
    model = HuggingFaceDetector(folder, shapes, aliases={"ellipse": "oval"}).eval()
    batch = samples(is_train=False)
    for sample, output in zip(batch, model(batch), strict=True):
        height, width = sample["height"], sample["width"]
        raw = model.network(**own_inputs(model, [sample]))
        [own] = model.processor.post_process_object_detection(raw, 0.0, [(height, width)])
        classes = torch.tensor([-1, 2, 0, -1, 1])[own["labels"]]
        boxes = own["boxes"].clamp(min=0).minimum(torch.tensor([width, height] * 2))
        found, kept = output["instances"], classes >= 0
        assert kept.any()
        assert found.image_size == (height, width)
        assert found.pred_classes.tolist() == classes[kept].tolist()
        torch.testing.assert_close(found.pred_boxes.tensor, boxes[kept], atol=0.05, rtol=0)
        torch.testing.assert_close(found.scores, own["scores"][kept], atol=1e-3, rtol=0)


def test_the_loss_equals_that_of_the_models_own_pipeline(folder, shapes, samples):
    model = HuggingFaceDetector(folder, shapes, new_classes=True)
    batch = samples()
    labels = []
    for sample in batch:
        truth = sample["instances"]
        x1, y1, x2, y2 = (truth.gt_boxes.tensor / torch.tensor(truth.image_size[::-1] * 2)).T
        boxes = torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], dim=1)
        labels.append({"class_labels": truth.gt_classes, "boxes": boxes})
    own = model.network(**own_inputs(model, batch), labels=labels).loss
    assert model.network.config.id2label == {0: "ellipse", 1: "rectangle", 2: "triangle"}
    assert model(batch)["loss"].requires_grad
    torch.testing.assert_close(model(batch)["loss"], own, atol=0, rtol=1e-3)


def test_classes_that_the_model_lacks_are_named(folder, shapes):
    with pytest.raises(ValueError, match=r"'ellipse'.*new_classes=True"):
        HuggingFaceDetector(folder, shapes)


def test_training_without_ground_truth_says_to_call_eval(folder, samples):
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        HuggingFaceDetector(folder)(samples(is_train=False))


@pytest.fixture(scope="module", params=["detr", "rt_detr"])
def padding_folder(request, folder, tmp_path_factory):
    """A model with three classes, whose processor fits images into a square and pads them."""
    path = tmp_path_factory.mktemp("padding")
    size = {"size": {"max_height": 96, "max_width": 96}, "pad_size": {"height": 96, "width": 96}}
    if request.param == "detr":
        config = transformers.AutoConfig.from_pretrained(folder, id2label=dict(enumerate("abc")))
        processor = transformers.DetrImageProcessor(do_pad=True, **size)
    else:
        backbone = transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
        )
        widths = dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 32)
        widths |= {"encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3, "decoder_layers": 2}
        config = transformers.RTDetrConfig(backbone_config=backbone, num_queries=40, num_labels=3, **widths)
        processor = transformers.RTDetrImageProcessor(do_pad=True, **size)
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(path)
    processor.save_pretrained(path)
    return str(path)


@torch.no_grad()
def test_a_processor_that_pads_is_followed(padding_folder, samples):
    model, batch, seen = HuggingFaceDetector(padding_folder), samples(), {}
    model.network.register_forward_pre_hook(lambda _, __, given: seen.update(given), with_kwargs=True)
    model(batch)
    annotations = []
    for sample in batch:
        boxes = sample["instances"].gt_boxes.tensor.tolist()
        objects = [{"bbox": [x, y, u - x, v - y], "category_id": 0, "area": 1} for x, y, u, v in boxes]
        annotations.append({"image_id": 0, "annotations": objects})
    images = [sample["image"].flip(0) for sample in batch]
    own = model.processor(images, annotations=annotations, return_tensors="pt")
    torch.testing.assert_close(seen["pixel_values"], own["pixel_values"], atol=0.03, rtol=0)
    assert torch.equal(seen["pixel_mask"], own["pixel_mask"])
    for ours, theirs in zip(seen["labels"], own["labels"], strict=True):
        torch.testing.assert_close(ours["boxes"], theirs["boxes"])

    def answer_with_the_labels(network, inputs, outputs):
        outputs.pred_boxes[:] = torch.stack([labels["boxes"][:1] for labels in own["labels"]])

    model.network.register_forward_hook(answer_with_the_labels)
    for sample, output in zip(batch, model.eval()(batch), strict=True):
        expected = sample["instances"].gt_boxes.tensor[0] * 2
        torch.testing.assert_close(output["instances"].pred_boxes.tensor[0], expected)


def test_as_many_new_classes_as_before_get_a_new_classifier(padding_folder, shapes):
    old = HuggingFaceDetector(padding_folder).network.state_dict()
    new = HuggingFaceDetector(padding_folder, shapes, new_classes=True).network.state_dict()
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    classifiers = {name for name in old if "class_" in name or "score_head" in name}
    assert {name for name in classifiers if name.endswith("weight")} <= changed <= classifiers


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}])
def test_bfloat16_weights_in_a_subfolder(folder, samples, tmp_path, options):
    shutil.copytree(folder, tmp_path / "best")
    HuggingFaceDetector(folder).network.bfloat16().save_pretrained(tmp_path / "best")
    model = HuggingFaceDetector(str(tmp_path), subfolder="best", **options)
    assert model.network.dtype is (torch.bfloat16 if options else torch.float32)
    model(samples())["loss"].backward()
    assert model.network.class_labels_classifier.weight.grad.any()
    assert len(model.eval()(samples())[0]["instances"])


def test_each_loss_is_logged_and_validation_has_no_dropout(folder, samples):
    model, batch = HuggingFaceDetector(folder, dropout=0.3), samples()
    runner = Runner(
        model,
        train_dataloader=[batch],
        val_loss_dataloader=[batch],
        optim_wrapper={"type": "SGD", "lr": 0},
        max_iter=1,
    )
    assert runner.train() == runner.val()
    logged = {name: value for name, (value, _) in runner.storage.latest().items()}
    weighted = logged["loss_ce"] + 5 * logged["loss_bbox"] + 2 * logged["loss_giou"]
    assert logged["total_loss"] == pytest.approx(weighted)
    without_dropout = HuggingFaceDetector(folder)(batch)["loss"].item()
    assert runner.results["val"]["total_loss"] == pytest.approx(without_dropout, rel=1e-4)
