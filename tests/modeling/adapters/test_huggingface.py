import pytest
import torch

from toolkit.modeling.adapters import HuggingFaceDetector

transformers = pytest.importorskip("transformers")

LABELS = {0: "N/A", 1: "Triangle", 2: "oval", 3: "cat", 4: "rectangle"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A very small DETR with random weights, saved as the hub would serve it."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {
        "d_model": 32,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, num_queries=30, id2label=LABELS, dropout=0.0, init_std=0.5, **sizes
    )
    path = tmp_path_factory.mktemp("detr")
    transformers.DetrForObjectDetection(config).save_pretrained(path)
    transformers.DetrImageProcessor().save_pretrained(path)
    return str(path)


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
