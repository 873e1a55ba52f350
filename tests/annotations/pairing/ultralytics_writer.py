"""Let Ultralytics' validators score and save known predictions, in a process of their own."""

import json
from types import SimpleNamespace


def validate(config, task, output):
    """Validate a stand-in model that finds the labels as Ultralytics loads them. Returns its own mAP.

    It has no network, and all else is the validator's: letterboxing, scaling back, JSON and text.
    """
    import torch
    from ultralytics.data import utils
    from ultralytics.models import yolo
    from ultralytics.utils import ops

    utils.check_font = lambda font: None  # It would fetch one.
    validator = {
        "detect": yolo.detect.DetectionValidator,
        "segment": yolo.segment.SegmentationValidator,
        "pose": yolo.pose.PoseValidator,
        "obb": yolo.obb.OBBValidator,
    }[task]
    saved = {"save_json": True, "save_txt": True, "save_conf": True, "plots": False}
    settings = {"data": str(config), "imgsz": 320, "workers": 0, "overlap_mask": False, "mask_ratio": 1}
    run = validator(save_dir=output, args=saved | settings)
    run.data, run.device, run.stride = utils.check_det_dataset(str(config), False), torch.device("cpu"), 32
    run.training, run.dataloader = False, run.get_dataloader(run.data["val"], 2)
    run.init_metrics(SimpleNamespace(names=run.data["names"]))
    for batch in map(run.preprocess, run.dataloader):
        size, found = torch.tensor(batch["img"].shape[:1:-1]), []
        for image in range(len(batch["img"])):
            own = batch["batch_idx"] == image
            boxes = batch["bboxes"][own].clone()
            boxes[:, :4] *= size.repeat(2)
            each = {"cls": batch["cls"][own, 0], "conf": torch.full([len(boxes)], 0.9)}
            each["bboxes"] = boxes if task == "obb" else ops.xywh2xyxy(boxes)
            if task == "segment":
                each["masks"] = batch["masks"][own].byte()
            if task == "pose":
                points = batch["keypoints"][own] * torch.tensor([*size, 0.4])
                each["keypoints"] = points[..., : run.data["kpt_shape"][1]]
            found.append(each)
        run.update_metrics(found, batch)
    (output / "predictions.json").write_text(json.dumps(run.jdict))
    if task == "obb":
        run.is_dota = True
        run.eval_json({})
    return run.get_stats()["metrics/mAP50(B)"]
