"""The streaming metric on batches of tensors, beside torchmetrics with each fast backend."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from pycocotools import mask as mask_utils

from benchmarks import workloads
from benchmarks.harness import Case, Result, compare
from benchmarks.suites.evaluation import DENSE_MASKS, FEWEST, MANY
from toolkit.evaluation import MeanAveragePrecision

BATCH_SIZE = 8
DROP_IN = "toolkit.pycocotools"


def batches(kind: str, images: int) -> list[tuple[list[dict], list[dict]]]:
    files = workloads.coco(kind, images, **({"distinct": DENSE_MASKS} if kind == "segm" else {}))
    dataset, results = (json.loads(path.read_bytes()) for path in files)

    # Copies of an image share their dense masks, which would not all fit in memory.
    @cache
    def dense(height: int, width: int, segmentations: str) -> torch.Tensor:
        masks = np.zeros((len(shapes := json.loads(segmentations)), height, width), bool)
        for mask, shape in zip(masks, shapes, strict=True):
            if isinstance(shape, list):
                shape = mask_utils.merge(mask_utils.frPyObjects(shape, height, width))
            elif isinstance(shape["counts"], list):
                shape = mask_utils.frPyObjects(shape, height, width)
            mask[:] = mask_utils.decode(shape)
        return torch.from_numpy(masks)

    def dicts(records: list[dict], **fields: str) -> Iterator[dict]:
        rows_of = defaultdict(list)
        for record in records:
            rows_of[record["image_id"]].append(record)
        for image in dataset["images"]:
            rows = rows_of[image["id"]]
            item = {key: torch.tensor([row[field] for row in rows]) for key, field in fields.items()}
            item["labels"] = torch.tensor([row["category_id"] for row in rows], dtype=torch.int64)
            if kind == "segm":
                shapes = json.dumps([row["segmentation"] for row in rows])
                item["masks"] = dense(image["height"], image["width"], shapes)
            else:
                item["boxes"] = torch.tensor([row["bbox"] for row in rows]).float().view(-1, 4)
            yield item

    preds = [*dicts(results, scores="score")]
    target = [*dicts(dataset["annotations"], iscrowd="iscrowd", area="area")]
    return [(preds[n : n + BATCH_SIZE], target[n : n + BATCH_SIZE]) for n in range(0, images, BATCH_SIZE)]


def torchmetrics_on(backend: str, **options: Any) -> Any:
    """torchmetrics' metric. It names only faster-coco-eval, so the others take pycocotools' place."""
    from torchmetrics.detection import MeanAveragePrecision as Peer
    from torchmetrics.detection.helpers import CocoBackend

    if backend == "faster_coco_eval":
        return Peer(backend=backend, **options)
    package, metric = import_module(backend), Peer(**options)
    classes = (package.coco, package.cocoeval) if backend == DROP_IN else (package, package)
    parts = {"coco": classes[0].COCO, "cocoeval": classes[1].COCOeval, "mask_utils": package.mask}
    metric._coco_backend = type("Backend", (CocoBackend,), parts)("pycocotools")
    return metric


def calls(kind: str, images: int, ours: Callable[..., Any]) -> dict[str, Callable[[], float]]:
    """For the toolkit and each peer, a call that goes from construction to AP."""
    data = batches(kind, images)

    def epoch(make: Callable[..., Any]) -> float:
        metric = make(box_format="xywh", iou_type=kind)
        for preds, target in data:
            metric.update(preds, target)
        return metric.compute()["map"].item()

    # ultrafast-pycocotools refuses the masks that torchmetrics gives it.
    backends = ["hotcoco", "faster_coco_eval", *(["ultrafast_pycocotools"] if kind == "bbox" else [])]
    peers = {name: partial(torchmetrics_on, name) for name in backends}
    return {name: partial(epoch, make) for name, make in {"toolkit": ours, **peers}.items()}


def streamed(kind: str, images: int, make: Callable[..., Any] = MeanAveragePrecision) -> Result:
    peers = calls(kind, images, make)
    ours = peers.pop("toolkit")
    # torchmetrics rounds its thresholds to float32.
    if abs(ours() - peers["hotcoco"]()) > 2e-3:
        raise RuntimeError("The toolkit and torchmetrics give different APs")
    return compare(ours, note=f"{images:,} images", **{f"torchmetrics on {n}": c for n, c in peers.items()})


def cases(size: str) -> Iterator[Case]:
    small = size == "small"
    yield Case("MeanAveragePrecision, boxes", partial(streamed, "bbox", MANY[size]), 1 if small else 8)
    yield Case("MeanAveragePrecision, masks", partial(streamed, "segm", FEWEST[size]), 1 if small else 2)
    on_ours = partial(torchmetrics_on, DROP_IN)
    yield Case("torchmetrics on the drop-in, masks", partial(streamed, "segm", FEWEST[size], on_ours))
