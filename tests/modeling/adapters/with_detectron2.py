"""Run under an interpreter that has both libraries: a real Mask R-CNN on our loader and evaluator."""

import sys

import torch
from detectron2 import config, data, model_zoo

from toolkit.data import (
    DatasetCatalog,
    DatasetMapper,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from toolkit.data.datasets.shapes import register_shapes
from toolkit.evaluation import COCOEvaluator, inference_on_dataset
from toolkit.modeling.adapters import Detectron2Model
from toolkit.structures import Boxes, Instances

metadata = register_shapes("ours", sys.argv[1], num_images=2)
data.datasets.register_coco_instances("theirs", {}, metadata.json_file, metadata.image_root)

cfg = config.get_cfg()
cfg.merge_from_file(model_zoo.get_config_file("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"))
small = {
    "DEVICE": "cpu",
    "PIXEL_STD": [57.0] * 3,
    "RESNETS.DEPTH": 18,
    "RESNETS.NORM": "GN",
    "RESNETS.RES2_OUT_CHANNELS": 64,
    "FPN.OUT_CHANNELS": 16,
    "RPN.POST_NMS_TOPK_TEST": 20,
    "ROI_HEADS.NUM_CLASSES": 3,
    "ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "ROI_MASK_HEAD.CONV_DIM": 16,
}
cfg.merge_from_list([part for key, value in small.items() for part in (f"MODEL.{key}", value)])
torch.manual_seed(0)
model = Detectron2Model(cfg)

assert len(data.DatasetCatalog.get("ours")) == len(DatasetCatalog.get("theirs")) == 2
assert MetadataCatalog.get("theirs").thing_classes == data.MetadataCatalog.get("ours").thing_classes

for form in ("polygon", "bitmask"):
    options = {
        "augmentations": [],
        "image_format": "BGR",
        "use_instance_mask": True,
        "instance_mask_format": form,
    }
    records = get_detection_dataset_dicts("theirs")
    loader = build_detection_train_loader(
        records, mapper=DatasetMapper(True, **options), total_batch_size=1, seed=0
    )
    batch = next(iter(loader))
    torch.manual_seed(0)
    losses = model(batch)
    [record] = [r for r in data.DatasetCatalog.get("theirs") if r["image_id"] == batch[0]["image_id"]]
    torch.manual_seed(0)
    with model.storage:
        own = model.network([data.DatasetMapper(True, **options)(record)])
    assert "loss_mask" in losses
    torch.testing.assert_close(losses, own)

mapper = DatasetMapper(False, augmentations=[], image_format="BGR")
loader = build_detection_test_loader(get_detection_dataset_dicts("theirs"), mapper=mapper)
found = model.eval()(next(iter(loader)))[0]["instances"]
assert (type(found), type(found.pred_boxes)) == (Instances, Boxes)
assert len(found) > 0
assert set(inference_on_dataset(model, loader, COCOEvaluator("theirs"))) == {"bbox", "segm"}

for mark, remedy in (("reframed", "only resize"), ("normalised", "Leave Normalize")):
    try:
        model([{**next(iter(loader))[0], mark: True}])
    except ValueError as error:
        assert remedy in str(error)
    else:
        raise AssertionError(f"a {mark} image was not refused")
print("agreed")
