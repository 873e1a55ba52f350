"""The Runner's overhead, checkpoints, the weight average, test-time augmentation and post-processing."""

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import torch
from fvcore.common.checkpoint import Checkpointer
from fvcore.common.param_scheduler import CosineParamScheduler
from torch import nn

from benchmarks.harness import CACHE, Case, Result, Timing, best_time, compare, detectron2_python, run_script
from benchmarks.scripts.postprocessing import prepare
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.engine import ModelEMA, MultiTask, MultiTaskInterleavingTrainer, Runner
from toolkit.evaluation import DatasetTask, MultiTaskEvaluator, Task, TaskConfig
from toolkit.modeling import DetectionTTA, weighted_boxes_fusion
from toolkit.structures import Boxes, Instances

SCALE = {"small": 1, "large": 10, "tenfold": 100}
OVERHEAD = 1 / 1.02


class TenMilliseconds(nn.Module):
    """Its forward pass takes 10 ms whatever the machine, and pushes the loop's code out of the caches."""

    def __init__(self) -> None:
        super().__init__()
        self.layer, self.ballast = nn.Linear(8, 4), torch.zeros(4_000_000).numpy()

    def forward(self, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        deadline = time.perf_counter() + 0.01
        self.ballast += 1
        losses = dict(
            zip(("loss_a", "loss_b", "loss_c", "loss_d"), self.layer(batch).square().mean(0), strict=True)
        )
        while time.perf_counter() < deadline:
            pass
        return losses


def taking_turns(ours, bare, rounds: int) -> Result:
    """The best of several rounds each, so that a drift in the machine's speed meets both alike."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for call, spent in zip((ours, bare), times, strict=True):
            start = time.perf_counter()
            call()
            spent.append(time.perf_counter() - start)
    own, plain = map(min, times)
    return Result(Timing(own), {"bare loop": Timing(plain)}, f"adds {own / plain - 1:.1%}")


def training(steps: int, multitask: bool) -> Result:
    """With a schedule in both loops, and the Runner's default logging to a file."""
    model, batches, schedule = TenMilliseconds(), [torch.rand(4, 8)] * 1000, CosineParamScheduler(1, 0)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def bare() -> None:
        for step, batch in zip(range(steps), itertools.cycle(batches)):
            optimizer.param_groups[0]["lr"] = 0.01 * schedule(step / 10**6)
            sum(model(batch).values()).backward()
            optimizer.step()
            optimizer.zero_grad()

    with tempfile.TemporaryDirectory() as folder:
        options = {"work_dir": folder, "param_scheduler": schedule, "max_iter": 10**6, "device": "cpu"}
        if multitask:
            tasks = MultiTask([DatasetTask(name, train_loader=batches) for name in "ab"])
            runner = MultiTaskInterleavingTrainer(tasks, model, optimizer, {"type": "uniform"}, options)
        else:
            runner = Runner(model, train_dataloader=batches, optim_wrapper=optimizer, **options)
        return taking_turns(partial(runner.train, steps), bare, max(3, 300 // steps))


def multitask_evaluation(steps: int) -> Result:
    from torchmetrics import MeanSquaredError

    class Regression(Task):
        def build_inputs(self, params):
            return params

        def build_metrics(self, training=True):
            return {"error": MeanSquaredError()}

        def inference_step(self, inputs, model):
            return model(inputs)["loss_a"]

        def build_losses(self, labels, model_outputs, aux_losses=None):
            return model_outputs - labels

    model, batches = TenMilliseconds(), [(torch.rand(4, 8), torch.rand(()))] * (steps // 2)
    evaluator = MultiTaskEvaluator([Regression(TaskConfig(None, batches), name=name) for name in "ab"], model)

    @torch.no_grad()
    def bare() -> None:
        for _ in "ab":
            metric, total = MeanSquaredError(), 0.0
            for features, labels in batches:
                outputs = model(features)["loss_a"]
                total += (outputs - labels).item()
                metric.update(outputs, labels)
            metric.compute()

    return taking_turns(evaluator.evaluate, bare, max(3, 200 // steps))


def layers(scale: int) -> nn.Module:
    """10 MB in 48 tensors for each unit of scale."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(560, 560), nn.BatchNorm1d(560)) for _ in range(8 * scale)))


def checkpoint(scale: int, loading: bool) -> Result:
    model = layers(scale)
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

    model = layers(scale)
    theirs = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))
    return compare(ModelEMA(model).update, torch=partial(theirs.update_parameters, model))


def detections(count: int, classes: int, views: int = 6) -> list[list[torch.Tensor]]:
    """Boxes from 0 to 1, scores and classes of the same objects in each view."""
    torch.manual_seed(1)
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


def beside_detectron2(feature: str, scale: int) -> Result:
    script = "benchmarks.scripts.postprocessing"
    theirs, _ = run_script(script, "detectron2", feature, scale, python=detectron2_python())
    return Result(best_time(prepare("toolkit", feature, scale)), {"Detectron2": Timing(theirs.seconds)})


def cases(size: str) -> Iterator[Case]:
    scale = SCALE[size]
    steps = {"small": 40, "large": 100, "tenfold": 500}[size]
    yield Case("Runner, 10 ms step", partial(training, steps, False), OVERHEAD)
    yield Case("interleaved training, 10 ms step", partial(training, steps, True), OVERHEAD)
    yield Case("MultiTaskEvaluator, 10 ms step", partial(multitask_evaluation, steps), OVERHEAD)
    yield Case("checkpoint save", partial(checkpoint, scale, False))
    yield Case("checkpoint load", partial(checkpoint, scale, True))
    yield Case("weight average", partial(average, scale))
    yield Case("box fusion, 80 classes", partial(fusion, 30 * scale, 80))
    yield Case("box fusion, 1 class", partial(fusion, 30 * scale, 1))
    for merge, masks in itertools.product(("nms", "wbf"), (False, True)):
        name = f"DetectionTTA {merge}, {'masks' if masks else 'boxes'}"
        yield Case(name, partial(merging, (5 if masks else 30) * scale, merge, masks))
    features = "detector_postprocess boxes", "detector_postprocess masks", "sem_seg_postprocess"
    for feature in (*features, "DatasetMapperTTA", "EventStorage"):
        yield Case(feature, partial(beside_detectron2, feature, scale))
