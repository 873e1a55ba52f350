"""Schedules, optimisers, post-processing and views, from whichever package is named."""

import importlib
import json
import sys

import torch


def observe(package):
    config, solver, structures, post, tta = (
        importlib.import_module(f"{package}.{name}")
        for name in (
            "config",
            "solver",
            "structures",
            "modeling.postprocessing",
            "modeling.test_time_augmentation",
        )
    )
    seen = {}
    for name, method in (
        ("WarmupMultiStepLR", "linear"),
        ("WarmupCosineLR", "linear"),
        ("WarmupCosineLR", "constant"),
    ):
        cfg = config.get_cfg()
        cfg.SOLVER.update(LR_SCHEDULER_NAME=name, WARMUP_METHOD=method, MAX_ITER=30, STEPS=(4, 20, 50))
        cfg.SOLVER.update(WARMUP_ITERS=7, BASE_LR=1.0, BIAS_LR_FACTOR=2.0, WEIGHT_DECAY=0.5)
        optimizer = solver.build_optimizer(
            cfg, torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.GroupNorm(1, 1))
        )
        schedule, rates = solver.build_lr_scheduler(cfg, optimizer), []
        for _ in range(30):
            rates.append([[g["lr"], g["weight_decay"], g["momentum"]] for g in optimizer.param_groups])
            optimizer.step()
            schedule.step()
        seen[f"{name} {method}"] = rates

    def spread(*shape):
        return (torch.arange(torch.Size(shape).numel()) * 37 % 101 / 101).view(shape)

    corners = spread(12, 2) * 50 - 8
    boxes = structures.Boxes(torch.cat([corners, corners + spread(2, 12).T * 20], 1))
    found = structures.Instances((30, 40), pred_boxes=boxes, pred_masks=spread(12, 1, 7, 7))
    found.pred_keypoints = spread(12, 2, 3) * 30
    resized = post.detector_postprocess(found, 47, 55)
    seen["boxes"], seen["keypoints"] = resized.pred_boxes.tensor.tolist(), resized.pred_keypoints.tolist()
    seen["masks"] = resized.pred_masks.float().tolist()
    seen["sem_seg"] = post.sem_seg_postprocess(spread(2, 8, 8), (5, 7), 9, 11).tolist()
    image = (spread(3, 12, 18) * 255).to(torch.uint8)
    views = tta.DatasetMapperTTA([8, 30], 36, True)({"image": image, "height": 6, "width": 9})
    seen["view boxes"] = [view["transforms"].apply_box([[1.0, 2, 4, 5]])[0].tolist() for view in views]
    seen["pixels"] = torch.cat([view["image"].flatten() for view in views]).tolist()
    return seen


if __name__ == "__main__":
    print(json.dumps(observe(sys.argv[1])))
