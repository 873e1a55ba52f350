"""Calls that both libraries have under one name. Each function takes the library and a scale."""

import logging
import os
import pickle
import tempfile
from importlib import import_module

import torch
from torch import nn

from benchmarks.stopwatch import Call


def layers(count: int, width: int) -> nn.Module:
    """Four parameters and three buffers for each of `count` blocks, in stages of eight."""

    def block() -> nn.Module:
        return nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width))

    return nn.Sequential(*(nn.Sequential(*(block() for _ in range(8))) for _ in range(count // 8)))


def _solver(library: str, **settings: object):
    cfg = import_module(f"{library}.config").get_cfg()
    cfg.SOLVER.update(BIAS_LR_FACTOR=2.0, **settings)
    return import_module(f"{library}.solver"), cfg


def optimizer(library: str, scale: int) -> Call:
    (solver, cfg), model = _solver(library), layers(8 * scale, 4)
    return lambda: solver.build_optimizer(cfg, model)


def schedule(library: str, scale: int, name: str) -> Call:
    steps = 100 * scale
    settings = {"MAX_ITER": steps, "WARMUP_ITERS": steps // 10, "STEPS": (steps // 2, steps * 4 // 5)}
    solver, cfg = _solver(library, LR_SCHEDULER_NAME=name, **settings)
    model = layers(8, 4)

    def call() -> None:
        optimizer = solver.build_optimizer(cfg, model)
        scheduler = solver.build_lr_scheduler(cfg, optimizer)
        optimizer.step()
        for _ in range(steps - 1):
            scheduler.step()

    return call


def clipping(library: str, scale: int, kind: str) -> Call:
    (solver, cfg), model = _solver(library), layers(8 * scale, 96)
    cfg.SOLVER.CLIP_GRADIENTS.update(ENABLED=True, CLIP_TYPE=kind)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    return solver.build_optimizer(cfg, model).step


def backbone_weights(library: str, scale: int) -> Call:
    """A `.pkl` file whose names lack the model's prefix."""
    model, folder = nn.ModuleDict({"backbone": layers(8 * scale, 96)}), tempfile.TemporaryDirectory()
    weights = {name: tensor.numpy() for name, tensor in model.backbone.state_dict().items()}
    with open(f"{folder.name}/backbone.pkl", "wb") as file:
        pickle.dump({"model": weights, "__author__": "", "matching_heuristics": True}, file)
    checkpointer = import_module(f"{library}.checkpoint").DetectionCheckpointer(model)
    return lambda: checkpointer.load(f"{folder.name}/backbone.pkl")


def events(library: str, scale: int, writer: str) -> Call:
    """Six numbers in each iteration, and a write in every twentieth."""
    module, steps, folder = (
        import_module(f"{library}.utils.events"),
        200 * scale,
        tempfile.TemporaryDirectory(),
    )
    logger = logging.getLogger(module.__name__)
    logger.handlers, logger.propagate = [logging.FileHandler(os.devnull)], False
    logger.setLevel(logging.INFO)

    def call() -> None:
        targets = {"JSONWriter": f"{folder.name}/metrics.json", "TensorboardXWriter": folder.name}
        with module.EventStorage() as storage:
            out = writer != "EventStorage" and getattr(module, writer)(targets.get(writer, steps))
            for step in range(steps):
                storage.put_scalars(loss_a=step % 7, loss_b=0.5, total_loss=3.0, time=0.1, data_time=0.01)
                storage.put_scalar("lr", 0.02, smoothing_hint=False)
                if step % 20 == 19:
                    out.write() if out else storage.latest_with_smoothing_hint()
                storage.step()
            if out:
                out.close()

    return call


def histogram(library: str, scale: int) -> Call:
    storage, values = import_module(f"{library}.utils.events").EventStorage, torch.randn(30_000 * scale)
    return lambda: storage().put_histogram("weights", values)


def semantic_map(library: str, scale: int) -> Call:
    post, scores = import_module(f"{library}.modeling.postprocessing"), torch.rand(3 * scale, 544, 736)
    return lambda: post.sem_seg_postprocess(scores, (533, 711), 480, 640)


def views(library: str, scale: int) -> Call:
    module = import_module(f"{library}.modeling.test_time_augmentation")
    sample = {"image": torch.randint(256, (3, 427, 640), dtype=torch.uint8), "height": 427, "width": 640}
    mapper = module.DatasetMapperTTA(
        [400 + 800 * (2 * n + 1) // (2 * scale) for n in range(scale)], 4000, True
    )
    return lambda: mapper(sample)


def detections(library: str, scale: int, masks: bool) -> Call:
    post, structures = (
        import_module(f"{library}.{name}") for name in ("modeling.postprocessing", "structures")
    )
    torch.manual_seed(2)
    corners, sides = torch.rand(10 * scale, 2) * 800, 8 + torch.rand(10 * scale, 2) * 200
    fields = {"scores": torch.rand(10 * scale), "pred_classes": torch.randint(80, (10 * scale,))}
    if masks:
        fields["pred_masks"] = torch.rand(10 * scale, 1, 28, 28)

    def call() -> None:
        # New boxes each time, since Detectron2 scales them in place.
        boxes = structures.Boxes(torch.cat([corners, corners + sides], 1))
        post.detector_postprocess(structures.Instances((800, 1199), pred_boxes=boxes, **fields), 427, 640)

    return call
