"""Commands and loops, optimisers, checkpoints, events, test-time augmentation and post-processing."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from functools import partial

import torch
from fvcore.common.checkpoint import Checkpointer
from torch import nn

from benchmarks.commands import on_config
from benchmarks.harness import CACHE, Case, Result, beside_detectron2, compare
from benchmarks.scripts import engine_parts as parts
from benchmarks.scripts import loops, project_step
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.data.datasets.shapes import write_shapes
from toolkit.engine import ModelEMA
from toolkit.modeling import DetectionTTA, weighted_boxes_fusion
from toolkit.structures import Boxes, Instances

SCALE = {"small": 1, "large": 10, "tenfold": 100}
OVERHEAD = 1 / 1.02
IN_BOTH = {
    "build_optimizer": (parts.optimizer,),
    "build_lr_scheduler, steps": (parts.schedule, "WarmupMultiStepLR"),
    "build_lr_scheduler, cosine": (parts.schedule, "WarmupCosineLR"),
    "SGD step, clipped by value": (parts.clipping, "value"),
    "SGD step, clipped by norm": (parts.clipping, "norm"),
    "checkpoint load, a backbone's .pkl": (parts.backbone_weights,),
    **{
        name: (parts.events, name)
        for name in ("EventStorage", "JSONWriter", "CommonMetricPrinter", "TensorboardXWriter")
    },
    "EventStorage.put_histogram": (parts.histogram,),
    "detector_postprocess boxes": (parts.detections, False),
    "detector_postprocess masks": (parts.detections, True),
    "sem_seg_postprocess": (parts.semantic_map,),
    "DatasetMapperTTA": (parts.views,),
}


def checkpoint(scale: int, loading: bool) -> Result:
    """10 MB in 56 tensors for each unit of scale."""
    model = parts.layers(8 * scale, 560)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        ours, theirs = DetectionCheckpointer(model, folder), Checkpointer(model, folder)

        def save_to_the_disk() -> None:
            theirs.save("theirs")
            for name in ("theirs.pth", "last_checkpoint"):
                with open(f"{folder}/{name}") as file:
                    os.fsync(file.fileno())

        if not loading:
            return compare(partial(ours.save, "ours"), **{"fvcore + fsync": save_to_the_disk})
        ours.save("model")
        return compare(
            partial(ours.load, f"{folder}/model.pth"), fvcore=partial(theirs.load, f"{folder}/model.pth")
        )


def average(scale: int) -> Result:
    from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

    model = parts.layers(8 * scale, 560)
    theirs = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))
    return compare(ModelEMA(model).update, torch=partial(theirs.update_parameters, model))


def detections(count: int, classes: int, views: int = 6) -> list[list[torch.Tensor]]:
    """Boxes from 0 to 1, scores and classes of the same objects in each view."""
    torch.manual_seed(7)
    corners = torch.rand(count, 2) * 0.7 + 0.01
    boxes = torch.cat([corners, corners + 0.02 + torch.rand(count, 2) * 0.25], 1)
    noisy = [boxes + (torch.rand(count, 4) - 0.5) * 0.01 for _ in range(views)]
    return [noisy, [torch.rand(count) for _ in range(views)], [torch.randint(classes, (count,))] * views]


def fusion(count: int, classes: int) -> Result:
    import ensemble_boxes

    given = detections(count, classes)
    arrays = [[view.numpy() for view in part] for part in given]
    peer = {"ensemble-boxes": partial(ensemble_boxes.weighted_boxes_fusion, *arrays)}
    return compare(partial(weighted_boxes_fusion, *given), **peer)


def merging(count: int, merge: str, masks: bool) -> Result:
    """An image and its mirror through a model that takes no time."""
    import ensemble_boxes
    from torchvision.ops import batched_nms

    boxes, scores, classes = detections(count, 20, 2)
    boxes[1] = torch.stack([1 - boxes[1][:, 2], boxes[1][:, 1], 1 - boxes[1][:, 0], boxes[1][:, 3]], 1)
    size, views = torch.tensor([640, 480, 640, 480]), []
    for view in range(2):
        found = Instances((480, 640), pred_boxes=Boxes(boxes[view] * size), scores=scores[view])
        found.pred_classes = classes[view]
        if masks:
            found.pred_masks = torch.zeros(count, 480, 640, dtype=torch.bool)
            for mask, (left, top, right, bottom) in zip(
                found.pred_masks, found.pred_boxes.tensor.int(), strict=True
            ):
                mask[top:bottom, left:right] = True
        views.append({"instances": found})
    model, sample = nn.Module(), {"image": torch.zeros(3, 480, 640, dtype=torch.uint8)}
    model.forward = lambda batch: views

    def by_hand() -> object:
        sample["image"].flip(-1)
        first, second = (view["instances"] for view in views)
        back = second.pred_boxes.tensor[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + size * torch.tensor(
            [1, 0, 1, 0]
        )
        both = [first.pred_boxes.tensor, back]
        if merge == "wbf":
            parts = [view / size for view in both], scores, classes
            fused = ensemble_boxes.weighted_boxes_fusion(*([view.numpy() for view in part] for part in parts))
            return fused, masks and (first.pred_masks.float() + second.pred_masks.flip(-1)) >= 1
        joined = torch.cat(both), torch.cat(scores), torch.cat(classes)
        keep = batched_nms(*joined, 0.5)[: max(100, count)]
        return [part[keep] for part in joined], masks and torch.cat(
            [first.pred_masks, second.pred_masks.flip(-1)]
        )[keep]

    peer = "ensemble-boxes" if merge == "wbf" else "torchvision"
    return compare(partial(DetectionTTA(model, merge=merge).eval(), [sample]), **{f"{peer} by hand": by_hand})


def merging_scores(classes: int) -> Result:
    views = [{"sem_seg": torch.rand(classes, 480, 640)} for _ in range(2)]
    model, sample = nn.Module(), {"image": torch.zeros(3, 480, 640, dtype=torch.uint8)}
    model.forward = lambda batch: views

    def by_hand() -> object:
        sample["image"].flip(-1)
        return (views[0]["sem_seg"] + views[1]["sem_seg"].flip(-1)) / 2

    return compare(partial(DetectionTTA(model).eval(), [sample]), **{"by hand": by_hand})


def project_iterations(count: int, narrow: bool) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(f"{folder}/annotations.json", f"{folder}/images", num_images=16, image_size=(480, 640))
        return beside_detectron2(project_step.iterations, count, folder, narrow, note=f"iterations={count}")


def cases(size: str) -> Iterator[Case]:
    scale = SCALE[size]
    for command in ("train", "test"):
        yield Case(f"toolkit {command}", partial(on_config, command, 20 * scale))
    steps = {"small": 40, "large": 60, "tenfold": 600}[size]
    yield Case("Runner training, 10 ms step", partial(loops.training, "Runner", steps), OVERHEAD)
    yield Case("MultiTaskEvaluator, 10 ms step", partial(loops.multitask_evaluation, steps), OVERHEAD)
    # These keep nothing from step to step that the two above do not, so more steps would only take longer.
    if size != "tenfold":
        for kind in ("interleaved", "joint"):
            yield Case(f"{kind} training, 10 ms step", partial(loops.training, kind, steps), OVERHEAD)
        yield Case("Runner testing, 10 ms step", partial(loops.testing, steps), OVERHEAD)
    if size == "large":
        yield Case("DefaultTrainer iteration, ResNet-50 and FPN", partial(project_iterations, 1, False))
        yield Case("DefaultTrainer iteration, narrow network", partial(project_iterations, 20, True))
    yield Case("YOLOv5OptimizerConstructor", partial(loops.yolo_groups, scale))
    yield Case("YOLOv5ParamSchedulerHook", partial(loops.yolo_schedule, scale))
    for kind in ("uniform", "proportional", "annealing"):
        yield Case(f"task sampler, {kind}", partial(loops.task_sampling, kind, scale))
    yield Case("checkpoint save", partial(checkpoint, scale, False))
    yield Case("checkpoint load", partial(checkpoint, scale, True))
    yield Case("weight average", partial(average, scale))
    yield Case("box fusion, 80 classes", partial(fusion, 30 * scale, 80))
    yield Case("box fusion, 1 class", partial(fusion, 30 * scale, 1))
    for merge, masks in itertools.product(("nms", "wbf"), (False, True)):
        name = f"DetectionTTA {merge}, {'masks' if masks else 'boxes'}"
        yield Case(name, partial(merging, (5 if masks else 30) * scale, merge, masks))
    yield Case("DetectionTTA, class scores", partial(merging_scores, 2 * scale))
    for name, (function, *arguments) in IN_BOTH.items():
        yield Case(name, partial(beside_detectron2, function, scale, *arguments, budget=0.12))
