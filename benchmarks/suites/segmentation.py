"""The panoptic, semantic and Cityscapes evaluators: from files, from the command line and on tensors."""

import json
import shutil
import uuid
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import label_scenes
from benchmarks.harness import CACHE, Case, Result, best_time, compare
from benchmarks.scoring import from_paths
from benchmarks.scripts import score_files
from benchmarks.scripts.score_files import SEMANTIC_CLASSES
from benchmarks.stopwatch import Call
from benchmarks.workloads import Files
from toolkit import evaluation
from toolkit.annotations.formats.cityscapes.labels import LABELS, THINGS
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.io.images import read_label_map, read_segment_ids
from toolkit.structures import Instances

IMAGES = {"small": 10, "large": 200, "tenfold": 2000}
# Frames past the large size are copies.
FRAMES = {"small": 2, "large": 20, "tenfold": 200}
SEED = 3
PATHS = {
    "panoptic": ("truth.json", "found.json"),
    "semantic": ("truth", "found"),
    "cityscapes-instances": ("gtFine", "instances"),
    "cityscapes-semantic": ("gtFine", "pixels"),
}


def generated(kind: str, images: int) -> Files:
    scenes = kind.partition("-")[0]
    root = CACHE / f"{scenes}-{images}-seed{SEED}"
    if not (root / "done").exists():
        shutil.rmtree(root, ignore_errors=True)
        distinct = min(images, FRAMES["large"]) if scenes == "cityscapes" else images
        getattr(label_scenes, f"write_{scenes}")(root, distinct, SEED)
        for path in [path for path in root.rglob("*_000000_*") if path.parent.name != "masks"]:
            for copy in range(1, images // distinct):
                shutil.copy(path, path.with_name(path.name.replace("_000000_", f"_{copy:06}_")))
        (root / "done").touch()
    truth, found = PATHS[kind]
    return root / truth, root / found


def through(evaluator_class: type, samples: list, **metadata: object) -> Call:
    """The call that builds an evaluator and scores pairs of a record and an output, one at a time."""
    DatasetCatalog.register(name := uuid.uuid4().hex, lambda: [record for record, _ in samples])
    MetadataCatalog.get(name).set(**metadata)

    def score() -> object:
        evaluator = evaluator_class(name)
        for record, output in samples:
            evaluator.process([record], [output])
        return evaluator.evaluate()

    return score


def panoptic_tensors(images: int) -> Result:
    truth, found = generated("panoptic", images)
    records = json.loads(found.read_bytes())["annotations"]
    ids = {r["image_id"]: read_segment_ids(found.with_suffix("") / r["file_name"]) for r in records}
    samples = [
        (r, {"panoptic_seg": (torch.from_numpy(ids[r["image_id"]]), r["segments_info"])}) for r in records
    ]
    paths = {"panoptic_json": str(truth), "panoptic_root": str(truth.with_suffix(""))}
    in_memory = {image: one.view(np.uint32) for image, one in ids.items()}
    return compare(
        through(evaluation.COCOPanopticEvaluator, samples, **paths),
        note=f"{images:,} images; hotcoco reads the predictions from files",
        **{peer: score_files.panoptic(peer, truth, found, in_memory) for peer in ("hotcoco", "vernier")},
    )


def semantic_tensors(images: int, scores: bool) -> Result:
    """The model gives class ids, or scores for each class. The ground truth is in files."""
    from hotcoco.semantic import SemanticEval

    (truth, found), count = generated("semantic", images), max(images // 50, 1) if scores else images
    # Scores are large, so one image's stand for all.
    files = [f"{0 if scores else i}.png" for i in range(count)]
    records = [{"file_name": str(i), "sem_seg_file_name": truth / name} for i, name in enumerate(files)]
    outputs = [torch.from_numpy(read_label_map(found / name)) for name in files]
    if scores:
        noise = torch.rand(SEMANTIC_CLASSES, *outputs[0].shape)
        outputs = [noise.scatter_(0, outputs[0][None].long(), 2.0)] * count
    samples = [(record, {"sem_seg": output}) for record, output in zip(records, outputs, strict=True)]

    def by_hotcoco() -> None:
        peer = SemanticEval(SEMANTIC_CLASSES)
        for record, output in zip(records, outputs, strict=True):
            classes = output.max(0).indices if scores else output
            peer.update(np.asarray(Image.open(record["sem_seg_file_name"])), classes.numpy())

    names = [*map(str, range(SEMANTIC_CLASSES))]
    ours = through(evaluation.SemSegEvaluator, samples, stuff_classes=names, ignore_label=255)
    return compare(ours, note=f"{count:,} images", hotcoco=by_hotcoco)


def cityscapes_tensors(kind: str, frames: int, from_files: Case) -> Result:
    truth, found = generated(kind, frames)
    train_ids = np.full(256, 255, np.uint8)
    train_ids[[label.id for label in LABELS]] = range(len(LABELS))

    @cache
    def instances(listing: str) -> Instances:
        names, labels, scores = zip(*map(str.split, listing.splitlines()), strict=True)
        masks = torch.from_numpy(np.stack([read_label_map(found / name) > 0 for name in names]))
        classes = torch.tensor([[thing.id for thing in THINGS].index(int(label)) for label in labels])
        confidence = torch.tensor([*map(float, scores)])
        return Instances(masks.shape[1:], pred_masks=masks, pred_classes=classes, scores=confidence)

    def output(path: Path) -> dict:
        if path.suffix == ".txt":
            return {"instances": instances(path.read_text())}
        return {"sem_seg": torch.from_numpy(train_ids[read_label_map(path)])}

    samples = [({"file_name": str(path)}, output(path)) for path in sorted(found.glob("*_pred.*"))]
    name = "CityscapesInstanceEvaluator" if kind.endswith("instances") else "CityscapesSemSegEvaluator"
    metadata = {"gt_dir": str(truth), "thing_classes": [thing.name for thing in THINGS]}
    return Result(
        best_time(through(getattr(evaluation, name), samples, **metadata)),
        from_files.run().peers,
        f"{frames} frames; the peer's predictions are already in files",
    )


def cases(size: str) -> Iterator[Case]:
    images, frames, target = IMAGES[size], FRAMES[size], 1 if size == "small" else 2
    for kind in ("panoptic", "semantic"):
        files = partial(generated, kind, images)
        yield from from_paths(kind, kind, files, ("hotcoco", "vernier"), f"{images:,} images", target)
    yield Case("COCOPanopticEvaluator", partial(panoptic_tensors, images), target)
    yield Case("SemSegEvaluator, class ids", partial(semantic_tensors, images, False), target)
    yield Case("SemSegEvaluator, scores", partial(semantic_tensors, images, True), target)
    for task, name in (
        ("instances", "CityscapesInstanceEvaluator"),
        ("semantic", "CityscapesSemSegEvaluator"),
    ):
        kind = f"cityscapes-{task}"
        files = partial(generated, kind, frames)
        pair = from_paths(f"Cityscapes {task}", kind, files, ("cityscapesscripts",), f"{frames} frames")
        yield from (*pair, Case(name, partial(cityscapes_tensors, kind, frames, pair[0])))
