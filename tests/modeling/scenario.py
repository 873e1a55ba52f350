"""Uses the building blocks of the library that is named. As a script, it pickles what they gave."""

import pickle
import random
import sys
import tempfile
import zlib
from importlib import import_module
from unittest.mock import MagicMock

import numpy as np
import torch

NARROW = {"RESNETS.STEM_OUT_CHANNELS": 8, "RESNETS.RES2_OUT_CHANNELS": 8, "RESNETS.WIDTH_PER_GROUP": 2}
STAGES = ["res2", "res3", "res4", "res5"]
PYRAMID = {"RESNETS.OUT_FEATURES": STAGES, "FPN.IN_FEATURES": STAGES, "FPN.OUT_CHANNELS": 4}
BACKBONES = {
    "default": {},
    "basic": {
        "RESNETS.DEPTH": 18,
        "RESNETS.RES2_OUT_CHANNELS": 64,
        "RESNETS.NORM": "GN",
        "RESNETS.STEM_OUT_CHANNELS": 64,
        "RESNETS.OUT_FEATURES": ["stem", "res3"],
    },
    "resnext": {
        "RESNETS.NUM_GROUPS": 2,
        "RESNETS.STRIDE_IN_1X1": False,
        "RESNETS.RES5_DILATION": 2,
        "RESNETS.OUT_FEATURES": STAGES,
        "RESNETS.NORM": "BN",
        "BACKBONE.FREEZE_AT": 3,
    },
    "deformable": {
        "RESNETS.DEFORM_ON_PER_STAGE": [False, True, False, False],
        "RESNETS.OUT_FEATURES": ["res3"],
    },
    "fpn": PYRAMID | {"BACKBONE.NAME": "build_resnet_fpn_backbone"},
    "retinanet": PYRAMID
    | {
        "BACKBONE.NAME": "build_retinanet_resnet_fpn_backbone",
        "FPN.IN_FEATURES": STAGES[1:],
        "FPN.NORM": "BN",
        "FPN.FUSE_TYPE": "avg",
    },
    "deeplab": {
        "BACKBONE.NAME": "build_resnet_deeplab_backbone",
        "RESNETS.RES4_DILATION": 2,
        "RESNETS.RES5_DILATION": 4,
        "RESNETS.OUT_FEATURES": STAGES,
    },
}


def numbers(name, *shape):
    """Uniform from 0 to 1, and the same for a name in every interpreter."""
    return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).rand(*shape), dtype=torch.float32)


def boxes(name, count, side=100):
    corners = numbers(name, count, 2) * side / 2
    return torch.cat((corners, corners + 1 + numbers(f"{name} sides", count, 2) ** 2 * side), 1)


def filled(model):
    for name, value in model.state_dict().items():
        if value.ndim:
            noise = numbers(name, *value.shape)
            value.copy_(noise + 0.3 if value.ndim == 1 else (noise - 0.5) * 2 / value[0].numel() ** 0.5)
    return model.eval()


def config(load, changes=()):
    cfg = load("config").get_cfg()
    load("projects.deeplab").add_deeplab_config(cfg)
    cfg.merge_from_list(
        [part for key, value in (NARROW | dict(changes)).items() for part in (f"MODEL.{key}", value)]
    )
    return cfg


def layout(model):
    return {
        "state": [(name, tuple(value.shape)) for name, value in model.state_dict().items()],
        "trained": [name for name, value in model.named_parameters() if value.requires_grad],
    }


def backbones(load):
    seen = {}
    for name, changes in BACKBONES.items():
        model = load("modeling").build_backbone(config(load, changes))
        shapes = {key: (shape.channels, shape.stride) for key, shape in model.output_shape().items()}
        seen[name] = layout(model) | {"shapes": shapes, "multiple": model.size_divisibility}
        with torch.no_grad():
            seen[name]["features"] = filled(model)(numbers("images", 2, 3, 64, 96))
    resnet = load("modeling.backbone.resnet")
    for depth in (18, 50):
        stages = resnet.ResNet.make_default_stages(
            depth, norm="FrozenBN", **({"stride_in_1x1": True} if depth == 50 else {})
        )
        model = resnet.ResNet(resnet.BasicStem(), stages[:2], num_classes=5, freeze_at=1)
        seen[depth] = layout(model) | filled(model)(numbers("images", 1, 3, 32, 32))
    block = resnet.DeformBottleneckBlock(
        4, 8, bottleneck_channels=4, deform_modulated=True, deform_num_groups=2
    )
    return seen | {"modulated": layout(block)}


def caffe2_weights(model):
    """Weights for a ResNet under the names of the ImageNet files, which have no running statistics."""
    blobs = {"fc1000_w": np.zeros((3, 2), np.float32), "conv1_w_momentum": np.zeros(1, np.float32)}
    branches = {"shortcut": "branch1", "conv1": "branch2a", "conv2": "branch2b", "conv3": "branch2c"}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            *place, last = name.split(".")
            old = "conv1" if place == ["stem"] else "_".join([*place, branches[last]])
            blobs[f"{old}_w"] = numbers(name, *layer.weight.shape).numpy()
            for kind in "sb":
                key = f"{'res_' if old == 'conv1' else ''}{old}_bn_{kind}"
                blobs[key] = numbers(key, layer.out_channels).numpy()
    return blobs


def imagenet_files(load):
    seen = {}
    for form in ("bare", "blobs", "converted"):
        model = filled(load("modeling").build_backbone(config(load, BACKBONES["fpn"])))
        contents = caffe2_weights(model.bottom_up)
        if form == "blobs":
            contents = {"blobs": contents | {"fpn_res2_2_sum_b": np.arange(4, dtype=np.float32)}}
        elif form == "converted":
            weights = {key: value.numpy() + 1 for key, value in model.bottom_up.state_dict().items()}
            contents = {"model": weights, "__author__": "torchvision", "matching_heuristics": True}
        with tempfile.NamedTemporaryFile(suffix=".pkl") as file:
            pickle.dump(contents, file, protocol=2)
            file.flush()
            load("checkpoint").DetectionCheckpointer(torch.nn.ModuleDict({"backbone": model})).load(file.name)
        seen[form] = dict(model.state_dict())
    return seen


def pooling(load):
    structures, seen = load("structures"), {}
    for kind in ("ROIAlign", "ROIAlignV2", "ROIPool", "ROIAlignRotated"):
        lists = [boxes("pooled", 30), boxes("none", 0), torch.tensor([[0.0, 0, 32, 32], [4, 4, 4, 9]])]
        if kind == "ROIAlignRotated":
            lists = [structures.RotatedBoxes(torch.cat((rows, rows[:, :1] * 3), 1)) for rows in lists]
        else:
            lists = list(map(structures.Boxes, lists))
        for strides in ((4, 8, 16, 32), (8,)):
            maps = [numbers("map", 3, 2, 128 // stride, 160 // stride).requires_grad_() for stride in strides]
            pooler = load("modeling.poolers").ROIPooler(3, [1 / s for s in strides], 2, kind, 32, 3)
            pooled = pooler(maps, lists)
            seen[kind, strides] = (
                pooled,
                torch.autograd.grad((pooled * numbers("slopes", *pooled.shape)).sum(), maps),
            )
    return seen


def anchors(load):
    seen, maps = [], [torch.zeros(1, 1, 3, 5), torch.zeros(1, 1, 2, 1)]
    shapes = [load("layers").ShapeSpec(stride=stride) for stride in (8, 16)]
    for changes in ({}, {"ANCHOR_GENERATOR.SIZES": [[10], [20, 30]], "ANCHOR_GENERATOR.OFFSET": 0.5}):
        generator = load("modeling").build_anchor_generator(config(load, changes), shapes)
        seen += [[level.tensor for level in generator(maps)], generator.num_anchors, layout(generator)]
    return seen


def matching(load):
    qualities = (numbers("qualities", 3, 60) ** 3 * 10).round() / 10
    qualities[2] /= 4
    matchers = [load("modeling.matcher").Matcher([0.3, 0.7], [0, -1, 1], low) for low in (False, True)]
    seen = [matcher(rows) for matcher in matchers for rows in (qualities, qualities[:0], qualities * 0)]
    torch.manual_seed(0)
    labels = (numbers("labels", 50) * 4).long() - 1
    return seen + [
        load("modeling.sampling").subsample_labels(labels, count, 0.25, 2) for count in (0, 10, 200)
    ]


def regression(load):
    module, sources = load("modeling.box_regression"), boxes("sources", 20)
    transform = module.Box2BoxTransform((10, 9, 5, 4))
    seen = [
        transform.get_deltas(sources, boxes("targets", 20)),
        transform.apply_deltas(numbers("deltas", 20, 8) * 50 - 25, sources),
    ]
    levels = [load("structures").Boxes(part) for part in sources.split(12)]
    predicted, targets = list(numbers("predicted", 2, 20, 4).split(12, 1)), [boxes("a", 20), boxes("b", 20)]
    for kind in ("smooth_l1", "giou"):
        seen.append(
            module._dense_box_regression_loss(
                levels, transform, predicted, targets, numbers("mask", 2, 20) > 0.5, kind, 0.5
            )
        )
    return seen


def fields(found):
    return tuple(found.image_size), found.pred_boxes.tensor, found.scores, found.pred_classes


def inference(load):
    module = load("modeling.roi_heads.fast_rcnn")
    candidates = [boxes("each", 120).view(40, 12), boxes("shared", 40), boxes("none", 0)]
    scores = [numbers("scores", len(rows), 4) for rows in candidates]
    seen = []
    for limit in (-1, 7):
        found, rows = module.fast_rcnn_inference(candidates, scores, [(70, 90)] * 3, 0.3, 0.4, limit)
        seen += [list(map(fields, found)), rows]
    with load("utils.events").EventStorage() as storage:
        module._log_classification_stats(scores[0], (numbers("classes", 40) * 5).long() - 1)
    return seen, {name: value for name, (value, _) in storage.latest().items()}


def augmented(load):
    structures, modeling = load("structures"), load("modeling")

    class Detector(modeling.GeneralizedRCNN if hasattr(modeling, "GeneralizedRCNN") else torch.nn.Module):
        def __init__(self):
            torch.nn.Module.__init__(self)
            self.roi_heads, self.calls = torch.nn.Identity(), 0

        def inference(self, inputs, detected, do_postprocess):
            return [self.detect(sample["image"].shape[1:]) for sample in inputs]

        def detect(self, size):
            self.calls += 1
            found = structures.Boxes(boxes(f"view {self.calls}", 6, size[0]))
            scores = numbers(f"scores {self.calls}", 6)
            return structures.Instances(
                size, pred_boxes=found, scores=scores, pred_classes=torch.arange(6) % 2
            )

    cfg = config(load)
    cfg.TEST.AUG.MIN_SIZES = (20, 50)
    sample = {"image": torch.zeros(3, 40, 60, dtype=torch.uint8), "height": 40, "width": 60}
    outputs = modeling.GeneralizedRCNNWithTTA(cfg, Detector())(
        [sample, sample | {"height": 80, "width": 120}]
    )
    return [fields(output["instances"]) for output in outputs]


def points(load):
    module, maps = load("projects.point_rend.point_features"), numbers("logits", 2, 1, 6, 9)
    seen = [
        module.point_sample(maps, numbers("points", *shape), align_corners=False)
        for shape in ((2, 5, 2), (2, 3, 4, 2))
    ]
    torch.manual_seed(0)
    for share in (0.75, 1):
        seen.append(module.get_uncertain_point_coords_with_randomness(maps, torch.neg, 10, 3.0, share))
    return seen + [module.get_uncertain_point_coords_on_grid(maps, count) for count in (4, 99)]


def schedules(load):
    cfg = config(load)
    seen = [
        dict(sorted(node.items())) for node in (cfg.MODEL.RESNETS, cfg.MODEL.SEM_SEG_HEAD, cfg.INPUT.CROP)
    ]
    for name, method, warmup in [
        ("Poly", "linear", 4),
        ("Poly", "constant", 4),
        ("Poly", "linear", 30),
        ("Poly", "linear", 0),
        ("Cosine", "linear", 4),
    ]:
        cfg.SOLVER.update(LR_SCHEDULER_NAME=f"Warmup{name}LR", WARMUP_METHOD=method, WARMUP_ITERS=warmup)
        cfg.SOLVER.update(MAX_ITER=12, POLY_LR_CONSTANT_ENDING=0.3)
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2.0)
        schedule = load("projects.deeplab").build_lr_scheduler(cfg, optimizer)
        for _ in range(11):
            seen.append(float(optimizer.param_groups[0]["lr"]))
            optimizer.step()
            schedule.step()
    for method, warmup in ("linear", 4), ("constant", 4), ("linear", 0):
        for name, length in ("WarmupMultiStepLR", [3, 7]), ("WarmupCosineLR", 10):
            optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 2.0)
            schedule = getattr(load("solver"), name)(
                optimizer, length, warmup_iters=warmup, warmup_method=method
            )
            for _ in range(10):
                seen.append(float(optimizer.param_groups[0]["lr"]))
                optimizer.step()
                schedule.step()
    return seen


def colours(load):
    image, seen = (numbers("colours", 16, 16, 3) * 256).numpy().astype(np.uint8), []
    random.seed(0)
    for order in ("RGB", "BGR"):
        transform = load("projects.point_rend").ColorAugSSDTransform(order)
        seen += [transform.apply_image(image) for _ in range(30)]
    return np.stack(seen)


def counts(load):
    structures, analysis = load("structures"), load("utils.analysis")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.spare = torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(2, 2)

        def forward(self, inputs):
            scores = self.used(inputs[0]["image"][None]).flatten()
            return (
                {"loss": scores.sum()}
                if self.training
                else [{"instances": structures.Instances((8, 8), scores=scores)}]
            )

    inputs = [{"image": torch.ones(3, 8, 8), "file_name": "a.jpg", "height": 8}]
    return [
        dict(analysis.FlopCountAnalysis(Model().eval(), inputs).by_module()),
        dict(analysis.flop_count_operators(Model(), inputs)),
        dict(analysis.activation_count_operators(Model(), inputs)),
        analysis.find_unused_parameters(Model(), inputs),
    ]


def own_stages(load):
    modeling, structures, cfg = load("modeling"), load("structures"), load("config").get_cfg()

    def own(cfg, input_shape):
        return input_shape

    built = []
    for name in ("proposal_generator", "roi_heads", "roi_box_head", "roi_mask_head", "roi_keypoint_head"):
        getattr(modeling, f"{name.upper()}_REGISTRY").register(own)
        cfg.MODEL[name.upper()].NAME = "own"
        build = f"build_{name.removeprefix('roi_') if name.endswith('_head') else name}"
        built.append(getattr(modeling, build)(cfg, name))
    boxes = structures.Boxes(torch.arange(12.0).view(3, 4))
    proposals = structures.Instances((9, 9), proposal_boxes=boxes[:1], objectness_logits=torch.ones(1))
    objects = structures.Instances((9, 9), gt_boxes=boxes[1:], gt_classes=torch.arange(2))
    add = load("modeling.proposal_generator.proposal_utils").add_ground_truth_to_proposals
    joined = add([objects, boxes, boxes[:0]], [proposals] * 3)
    return built, [
        (sorted(one.get_fields()), one.proposal_boxes.tensor, one.objectness_logits) for one in joined
    ]


PARTS = [
    own_stages,
    backbones,
    imagenet_files,
    pooling,
    anchors,
    matching,
    regression,
    inference,
    augmented,
    points,
    schedules,
    counts,
]


def observe(library, part):
    return plain(part(lambda name: import_module(f"{library}.{name}")))


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.detach().numpy()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


if __name__ == "__main__":
    # Detectron2's analysis imports its Caffe2 exporter, which PyTorch 2 cannot load.
    sys.modules["detectron2.export.api"] = MagicMock(__all__=[])
    with open(sys.argv[1], "wb") as output:
        pickle.dump({part.__name__: observe("detectron2", part) for part in [*PARTS, colours]}, output)
