"""The panoptic, semantic and Cityscapes evaluators, from files and on tensors."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import label_scenes
from benchmarks.harness import CACHE, Case, Result, compare
from benchmarks.scripts import cityscapes_peer
from toolkit import evaluation
from toolkit.annotations.images import read_label_map, read_segment_ids
from toolkit.utils.threads import get_num_threads

IMAGES = {"small": 10, "large": 200, "tenfold": 2000}
CITYSCAPES_IMAGES = {"small": 1, "large": 2, "tenfold": 20}
SEED = 1


def generated(kind: str, images: int) -> Path:
    root = CACHE / f"{kind}-{images}-{SEED}"
    if not (root / "done").exists():
        getattr(label_scenes, f"write_{kind}")(root, images, SEED)
        (root / "done").touch()
    return root


def through(evaluator: object, samples: list) -> object:
    for sample, output in samples:
        evaluator.process([sample], [output])
    return evaluator.evaluate()


def panoptic_peers(root: Path, found: dict | None = None) -> dict:
    """`found` has the predicted ids by image, if they are in memory already."""
    import hotcoco
    from vernier import panoptic

    def by_hotcoco() -> None:
        hotcoco.panoptic.PanopticEval(root / "truth.json", root / "found.json").evaluate()

    def load(side: str, maps: dict | None) -> tuple:
        data = json.loads((root / f"{side}.json").read_bytes())
        records = {one["image_id"]: one for one in data["annotations"]}
        maps = maps or {
            i: panoptic.decode_label_map_png(root / side / r["file_name"]) for i, r in records.items()
        }
        segments = {i: record["segments_info"] for i, record in records.items()}
        return maps, json.dumps(segments).encode(), json.dumps(data["categories"]).encode()

    def by_vernier() -> None:
        truth = panoptic.Dataset.from_arrays(*load("truth", None))
        panoptic.Evaluator().evaluate(truth, panoptic.Predictions.from_arrays(*load("found", found)[:2]))

    return {"hotcoco": by_hotcoco, "vernier": by_vernier}


def panoptic_files(images: int) -> Result:
    root = generated("panoptic", images)
    return compare(
        lambda: evaluation.evaluate_panoptic(root / "truth.json", root / "found.json"), **panoptic_peers(root)
    )


def panoptic_tensors(images: int) -> Result:
    import torch

    from toolkit.data import MetadataCatalog

    root = generated("panoptic", images)
    MetadataCatalog.get(root.name).set(
        panoptic_json=str(root / "truth.json"), panoptic_root=str(root / "truth")
    )
    records = json.loads((root / "found.json").read_bytes())["annotations"]
    ids = {record["image_id"]: read_segment_ids(root / "found" / record["file_name"]) for record in records}
    samples = [
        (r, {"panoptic_seg": (torch.from_numpy(ids[r["image_id"]]), r["segments_info"])}) for r in records
    ]
    peers = panoptic_peers(root, {image: one.view(np.uint32) for image, one in ids.items()})
    return compare(lambda: through(evaluation.COCOPanopticEvaluator(root.name), samples), **peers)


def semantic_files(images: int) -> Result:
    from hotcoco.semantic import SemanticEval
    from vernier.semantic import Evaluator

    root, names = generated("semantic", images), [*map(str, range(150))]
    paths = [{i: root / side / f"{i}.png" for i in range(images)} for side in ("truth", "found")]
    return compare(
        lambda: evaluation.evaluate_sem_seg(root / "truth", root / "found", names),
        hotcoco=lambda: SemanticEval(150).update_folders(root / "truth", root / "found"),
        vernier=lambda: Evaluator().evaluate_from_pngs(
            *paths, n_classes=150, ignore_label=255, num_threads=get_num_threads()
        ),
    )


def semantic_tensors(images: int, scores: bool) -> Result:
    """The model gives class ids, or scores for 150 classes. The ground truth is in files."""
    import torch
    from hotcoco.semantic import SemanticEval
    from PIL import Image

    from toolkit.data import DatasetCatalog, MetadataCatalog

    root, count = generated("semantic", images), max(images // 50, 1) if scores else images
    name = f"{root.name}-{scores}"
    records = [{"file_name": str(i), "sem_seg_file_name": root / f"truth/{i}.png"} for i in range(count)]
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).set(stuff_classes=[*map(str, range(150))], ignore_label=255)
    outputs = [
        torch.from_numpy(read_label_map(root / f"found/{i}.png")) for i in range(1 if scores else count)
    ]
    if scores:
        outputs = [torch.rand(150, *outputs[0].shape).scatter_(0, outputs[0][None].long(), 2.0)] * count
    samples = [(record, {"sem_seg": output}) for record, output in zip(records, outputs, strict=True)]

    def by_hotcoco() -> None:
        peer = SemanticEval(150)
        for record, output in zip(records, outputs, strict=True):
            classes = output.max(0).indices if scores else output
            peer.update(np.asarray(Image.open(record["sem_seg_file_name"])), classes.numpy())

    return compare(lambda: through(evaluation.SemSegEvaluator(name), samples), hotcoco=by_hotcoco)


def cityscapes_files(images: int, task: str) -> Result:
    root = generated("cityscapes", images)
    ours = (
        evaluation.evaluate_cityscapes_instances
        if task == "instances"
        else evaluation.evaluate_cityscapes_sem_seg
    )
    peer, folders = getattr(cityscapes_peer, f"score_{task}"), (root / "gtFine", root / task)
    return compare(lambda: ours(*folders), cityscapesscripts=lambda: peer(*folders))


def cases(size: str) -> Iterator[Case]:
    images, target = IMAGES[size], 1 if size == "small" else 2
    yield Case("panoptic, files", partial(panoptic_files, images), target)
    yield Case("panoptic, tensors", partial(panoptic_tensors, images), target)
    yield Case("semantic, files", partial(semantic_files, images), target)
    yield Case("semantic, class ids", partial(semantic_tensors, images, False), target)
    yield Case("semantic, scores", partial(semantic_tensors, images, True), target)
    for task in ("instances", "pixels"):
        yield Case(f"Cityscapes {task}, files", partial(cityscapes_files, CITYSCAPES_IMAGES[size], task))
