"""The batches for torchvision's and Hugging Face's models, against those libraries."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator

from toolkit.data import DatasetMapper, HuggingFaceCollator, TorchvisionCollator, build_detection_train_loader
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError

OBJECT = {
    "bbox": [8, 4, 24, 20],
    "bbox_mode": BoxMode.XYWH_ABS,
    "category_id": 1,
    "segmentation": [[8, 4, 32, 4, 32, 24, 8, 24]],
    "keypoints": [10.5, 6.5, 2, 0, 0, 0],
}


@pytest.fixture
def records(tmp_path):
    records = []
    for i, (size, objects) in enumerate([((48, 64), [OBJECT]), ((64, 40), [OBJECT]), ((40, 40), [])]):
        Image.fromarray(np.random.default_rng(i).integers(0, 256, (*size, 3), np.uint8)).save(
            path := tmp_path / f"{i}.png"
        )
        records.append({"file_name": str(path), "image_id": i, "annotations": objects})
    return records


def mapper(image_format="BGR", is_train=True, **options):
    return DatasetMapper(is_train, augmentations=[], image_format=image_format, **options)


def processed(processor, records):
    images = [Image.open(record["file_name"]) for record in records]
    objects = [{"bbox": OBJECT["bbox"], "category_id": 1, "area": 480}]
    annotations = [
        {"image_id": r["image_id"], "annotations": objects * len(r["annotations"])} for r in records
    ]
    return processor(images=images, annotations=annotations, return_tensors="pt")


def test_torchvision_trains_on_the_batches_of_a_loader(records):
    full = mapper(use_instance_mask=True, use_keypoint=True, keypoint_hflip_indices=[0, 1])
    collate = TorchvisionCollator("BGR")
    images, targets = collate([*map(full, records)])
    assert np.allclose(images[0].permute(1, 2, 0) * 255, np.asarray(Image.open(records[0]["file_name"])))
    assert targets[0]["boxes"].tolist() == [[8, 4, 32, 24]] and targets[0]["labels"].tolist() == [2]
    assert targets[0]["keypoints"].tolist() == [[[10, 6, 2], [0, 0, 0]]] and targets[0]["masks"].sum() == 480
    assert targets[2]["masks"].shape == (0, 40, 40) and targets[2]["image_id"] == 2

    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    options = {"rpn_anchor_generator": AnchorGenerator(((16,),), ((1.0,),)), "min_size": 48, "max_size": 64}
    options["rpn_post_nms_top_n_train"] = 2
    loader = build_detection_train_loader(
        records,
        mapper=full,
        total_batch_size=3,
        num_workers=0,
        collate_fn=collate,
        aspect_ratio_grouping=False,
    )
    batch = next(iter(loader))
    assert detection.MaskRCNN(backbone, 3, **options)(*batch)["loss_mask"] > 0
    assert detection.KeypointRCNN(backbone, 3, num_keypoints=2, **options)(*batch)["loss_keypoint"] > 0


def test_batches_equal_those_of_detrs_processor(records):
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 64})
    records = records[:2]
    samples = [*map(mapper(), records)]
    ours, theirs = HuggingFaceCollator(processor, "BGR")(samples), processed(processor, records)
    torch.testing.assert_close(ours["pixel_values"], theirs["pixel_values"])
    torch.testing.assert_close(ours["pixel_mask"], theirs["pixel_mask"])
    # The processor's boxes are fractions of the padded image, which suits a model that sees no mask.
    unmasked = HuggingFaceCollator(processor, "BGR", pixel_mask=False)(samples)
    assert "pixel_mask" not in unmasked
    for i, record in enumerate(records):
        torch.testing.assert_close(ours["labels"][i], dict(processed(processor, [record])["labels"][0]))
        torch.testing.assert_close(unmasked["labels"][i], dict(theirs["labels"][i]))


def test_a_processors_fixed_size_is_honoured(records):
    processor = transformers.RTDetrImageProcessor(size={"height": 32, "width": 96})
    ours = HuggingFaceCollator(processor, "RGB")([*map(mapper("RGB", use_instance_mask=True), records)])
    theirs = processed(processor, records)
    torch.testing.assert_close(ours["pixel_values"], theirs["pixel_values"], atol=2 / 255, rtol=0)
    for own, expected in zip(ours["labels"], theirs["labels"], strict=True):
        assert own.pop("masks").shape[1:] == (32, 96)
        torch.testing.assert_close(own, dict(expected))


def test_a_processors_limits_and_padding_are_honoured(records):
    sizes = {"size": {"max_height": 32, "max_width": 32}, "pad_size": {"height": 32, "width": 32}}
    processor = transformers.DetrImageProcessor(**sizes)
    ours, theirs = (
        HuggingFaceCollator(processor, "BGR")([*map(mapper(), records)]),
        processed(processor, records),
    )
    torch.testing.assert_close(ours["pixel_mask"], theirs["pixel_mask"])
    torch.testing.assert_close(ours["labels"], [*map(dict, theirs["labels"])])


def test_detr_trains_and_predicts(records):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=3, num_labels=2, **sizes
    )
    model = transformers.DetrForObjectDetection(config)
    collate = HuggingFaceCollator(transformers.DetrImageProcessor(), "BGR")
    assert model(**collate([*map(mapper(), records)])).loss.isfinite()
    assert model(**collate([*map(mapper(is_train=False), records)])).pred_boxes.shape == (3, 3, 4)


def test_what_the_models_cannot_take_is_refused(records):
    with pytest.raises(InputError, match="image_format"):
        TorchvisionCollator("YUV-BT.601")
    with pytest.raises(InputError, match="Normalize"):
        TorchvisionCollator("RGB")([{"image": torch.zeros(3, 4, 4)}])
    with pytest.raises(InputError, match="upright"):
        TorchvisionCollator("BGR")([mapper(use_rotated_boxes=True)(records[0])])
