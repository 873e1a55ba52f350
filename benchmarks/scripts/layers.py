"""The layers' workloads, written once for toolkit and for its peers."""

import importlib
import math
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.stopwatch import Call, Stopwatch


class Workloads:
    """Each public method prepares its inputs, and returns the call to time in the chosen library."""

    def __init__(self, library: str, device: str) -> None:
        self.library, self.device = library, device
        self.random = np.random.default_rng(7)
        if library in ("toolkit", "detectron2"):
            self.layers = importlib.import_module(f"{library}.layers")
            self.structures = importlib.import_module(f"{library}.structures")
        elif library == "torchvision":
            self.layers = importlib.import_module("torchvision.ops")

    def _uniform(self, *shape: int, low=0.0, high=1.0) -> torch.Tensor:
        values = self.random.random(shape, np.float32) * np.float32(np.subtract(high, low)) + np.float32(low)
        return torch.from_numpy(values).to(self.device).clone()

    def _rotated(self, count: int, scene: float = 800, largest: float = 208, kind: str = "") -> torch.Tensor:
        boxes = self._uniform(count, 5, low=(0, 0, 8, 8, -180), high=(scene, scene, largest, largest, 180))
        if kind == "thin":  # lines of text and poles, half of each
            boxes[:, 2:4] = self._uniform(count, 2, low=(100, 2), high=(scene, 12))
            boxes[::2, 2:4] = boxes[::2, 2:4].flip(1)
        elif kind == "mixed":  # proposals from all levels of a pyramid, most of them small
            size = 8 * (scene / 8) ** self._uniform(count, 1).square()
            boxes[:, 2:4] = size * self._uniform(count, 2, low=0.6, high=1.4)
        return boxes

    def _upright(self, *args) -> torch.Tensor:
        centres, sides, _ = self._rotated(*args).split(2, 1)
        return torch.cat((centres - sides / 2, centres + sides / 2), 1)

    @staticmethod
    def _pass(function: Callable, inputs: list[torch.Tensor], backward: bool) -> Call:
        if not backward:
            return lambda: function(*inputs)
        inputs, ones = (
            [x.requires_grad_() for x in inputs],
            cache(partial(torch.ones, device=inputs[0].device)),
        )

        def call() -> object:
            out = function(*inputs)
            return torch.autograd.grad(out, inputs, ones(out.shape))

        return call

    def nms(
        self, count, threshold=0.5, classes=0, rotated=False, scene=800, largest=208, objects=0, kind=""
    ) -> Call:
        boxes = (self._rotated if rotated else self._upright)(objects or count, scene, largest, kind)
        if objects:  # as a detector gives them: many near copies of each object
            boxes = boxes.repeat(count // objects, 1) + self._uniform(count, boxes.shape[1], high=7)
        idxs = [self._uniform(count, high=classes).long()] if classes else []
        function = getattr(self.layers, "batched_" * bool(classes) + "nms" + "_rotated" * rotated)
        inputs = [boxes, self._uniform(count), *idxs, threshold]
        return lambda: function(*inputs)

    def box_iou(self, n, m, name="pairwise_iou") -> Call:
        a, b = self._upright(n), self._upright(m)
        if self.library == "torchvision":
            return partial(self.layers.box_iou, a, b)
        return partial(
            getattr(self.structures.boxes, name), self.structures.Boxes(a), self.structures.Boxes(b)
        )

    def rotated_iou(self, n, m, scene=800) -> Call:
        a, b = (self.structures.RotatedBoxes(self._rotated(count, scene)) for count in (n, m))
        return lambda: self.structures.pairwise_iou_rotated(a, b)

    def roi_align(
        self, shape, count, bins=7, ratio=2, backward=False, rotated=False, last=False, largest=208
    ) -> Call:
        x = self._uniform(*shape).contiguous(
            memory_format=torch.channels_last if last else torch.contiguous_format
        )
        boxes = (self._rotated if rotated else self._upright)(count, 800, largest)
        rois = torch.cat((self._uniform(count, 1, high=shape[0]).floor(), boxes), 1)
        name = "RoIAlign" if self.library == "torchvision" else "ROIAlign" + "Rotated" * rotated
        pool = getattr(self.layers, name)((bins, bins), shape[-1] / 800, ratio, *[True] * (not rotated))
        return self._pass(lambda x: pool(x, rois), [x], backward)

    def deform_conv(self, shape, backward=False, modulated=False, stride=1, groups=1, parts=1) -> Call:
        images, channels, height, width = shape
        size = (math.ceil(height / stride), math.ceil(width / stride))
        inputs = [self._uniform(*shape), self._uniform(images, 18 * parts, *size, low=-2, high=2)]
        inputs += [self._uniform(images, 9 * parts, *size)] * modulated
        options = (channels, channels, 3, stride, 1, 1, groups)
        if self.library == "torchvision":
            conv = self.layers.DeformConv2d(*options, bias=modulated)
        else:
            conv = getattr(self.layers, "Modulated" * modulated + "DeformConv")(*options, parts)
        weights = list(conv.to(self.device).requires_grad_(backward).parameters())
        return self._pass(lambda *_: conv(*inputs), inputs + weights, backward)

    def deformable_attention(self, images, size, queries=0, backward=False) -> Call:
        sizes = [[math.ceil(side / 2**level) for side in size] for level in range(4)]
        shapes = torch.tensor(sizes, device=self.device)
        areas = shapes.prod(1)
        starts = areas.cumsum(0) - areas
        pixels = torch.cat([torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in s)) for s in sizes])
        centres = self._uniform(queries, 2) if queries else pixels.flip(1).to(self.device)
        offsets = self._uniform(images, len(centres), 8, 4, 4, 2, low=-4, high=4) / shapes.flip(1)[:, None]
        inputs = [self._uniform(images, len(pixels), 8, 32), centres.view(-1, 1, 1, 1, 2) + offsets]
        inputs.append(self._uniform(*offsets.shape[:5]))
        if self.library == "grid_sample":
            return self._pass(partial(attention_by_grid_sample, sizes), inputs, backward)
        attend = self.layers.multi_scale_deformable_attention
        return self._pass(lambda value, *rest: attend(value, shapes, starts, *rest), inputs, backward)

    def paste_masks(self, count, shape, largest=208) -> Call:
        masks, boxes = (
            self._uniform(count, 28, 28),
            self.structures.Boxes(self._upright(count, shape[0], largest)),
        )
        return lambda: self.layers.paste_masks_in_image(masks, boxes, shape)

    def bias_act(self, shape, act="lrelu", dtype="float32", last=False, backward=False) -> Call:
        x, bias = (self._uniform(*s, low=-3, high=3).to(getattr(torch, dtype)) for s in (shape, shape[1:2]))
        x = x.contiguous(memory_format=torch.channels_last) if last else x
        if self.library == "copy":
            return x.clone
        if self.library == "toolkit":
            return self._pass(
                lambda x, b: self.layers.bias_act(x, b, act=act, gain=1.5, clamp=2), [x, bias], backward
            )
        function = getattr(F, {"lrelu": "leaky_relu", "swish": "silu"}.get(act, act))
        axes = [1] * (x.ndim - 2)
        return self._pass(
            lambda x, b: (function(x + b.view(-1, *axes)) * 1.5).clamp(-2, 2), [x, bias], backward
        )

    def loss(self, name, count) -> Call:
        function = getattr(self.layers, name)
        target = self._upright(count)
        return self._pass(lambda boxes: function(boxes, target, "sum"), [self._upright(count)], True)

    def frozen_norm(self, shape) -> Call:
        norm = self.layers.FrozenBatchNorm2d(shape[1]).to(self.device)
        return self._pass(norm, [self._uniform(*shape)], True)

    def rotated_boxes(self, name, count) -> Call:
        boxes = self.structures.RotatedBoxes(self._rotated(count))
        args = {"scale": [1.0, 1.0], "clip": [(700, 700)], "inside_box": [(700, 700)]}
        return partial(getattr(boxes, name), *args[name])


def attention_by_grid_sample(sizes, value, locations, weights) -> torch.Tensor:
    """Deformable attention as projects compute it without their extension, with the heads as images."""
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in sizes], 2)
    grids, shares = (x.transpose(1, 2).flatten(0, 1).unbind(2) for x in (2 * locations - 1, weights))
    out = sum(
        (F.grid_sample(level.unflatten(2, size), grid, align_corners=False) * share[:, None]).sum(3)
        for level, size, grid, share in zip(maps, sizes, grids, shares, strict=True)
    )
    return out.unflatten(0, (len(value), -1)).permute(0, 3, 1, 2).flatten(2)


def prepare(library: str, device: str, workload: str, options: dict) -> Call:
    call = getattr(Workloads(library, device), workload)(**options)
    # After a spell on one thread, a virtual machine may keep torch's threads on one core for a while.
    # Each parallel call then takes milliseconds, since one thread waits out the other's spinning.
    parallel, deadline = Stopwatch(torch.ones(2**17).neg_), time.perf_counter() + 1
    while max(parallel.best(0) for _ in range(20)) > 1e-3 and time.perf_counter() < deadline:
        pass
    return call if device == "cpu" else lambda: (call(), torch.cuda.synchronize())
