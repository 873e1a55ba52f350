"""Register generated label maps as datasets, and read their predictions back as a model's outputs."""

import json
from types import SimpleNamespace

import numpy as np
import torch

from toolkit.annotations.formats.cityscapes.labels import LABELS, THINGS
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.io.images import read_label_map, read_segment_ids


def panoptic_samples(root, name="panoptic"):
    categories = json.loads((root / "truth.json").read_text())["categories"]
    things = {one["id"]: n for n, one in enumerate(c for c in categories if c["isthing"])}
    stuff = {one["id"]: n for n, one in enumerate(c for c in categories if not c["isthing"])}
    MetadataCatalog.get(name).set(
        panoptic_json=str(root / "truth.json"),
        panoptic_root=str(root / "truth"),
        thing_dataset_id_to_contiguous_id=things,
        stuff_dataset_id_to_contiguous_id=stuff,
    )
    samples = []
    for record in json.loads((root / "found.json").read_text())["annotations"]:
        ids = torch.from_numpy(read_segment_ids(root / "found" / record["file_name"]))
        segments = [
            {
                "id": s["id"],
                "category_id": (things | stuff)[s["category_id"]],
                "isthing": s["category_id"] in things,
            }
            for s in record["segments_info"]
        ]
        samples.append(({"image_id": record["image_id"]}, {"panoptic_seg": (ids, segments)}))
    return samples


def one_hot(labels, classes):
    return torch.nn.functional.one_hot(torch.as_tensor(labels).long(), classes).permute(2, 0, 1).float()


def semantic_samples(root, classes, name="semantic"):
    paths = sorted((root / "truth").iterdir())
    records = [{"file_name": f"{path.stem}.jpg", "sem_seg_file_name": str(path)} for path in paths]
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).set(stuff_classes=[f"c{i}" for i in range(classes)], ignore_label=255)
    found = [one_hot(read_label_map(root / "found" / path.name), classes) for path in paths]
    return [(record, {"sem_seg": scores}) for record, scores in zip(records, found, strict=True)]


def cityscapes_samples(root, name="city"):
    things = THINGS[::-1]
    MetadataCatalog.get(name).set(gt_dir=str(root / "gtFine"), thing_classes=[label.name for label in things])
    train_ids = np.full(34, 255, np.uint8)
    train_ids[[label.id for label in LABELS]] = range(19)
    samples = []
    for path in sorted((root / "pixels").iterdir()):
        lines = [line.split() for line in (root / f"instances/{path.stem}.txt").read_text().splitlines()]
        instances = SimpleNamespace(
            pred_masks=torch.tensor(
                np.array([read_label_map(root / "instances" / line[0]) > 0 for line in lines])
            ),
            pred_classes=torch.tensor([[label.id for label in things].index(int(line[1])) for line in lines]),
            scores=torch.tensor([float(line[2]) for line in lines]),
        )
        output = {"instances": instances, "sem_seg": torch.from_numpy(train_ids[read_label_map(path)])}
        samples.append(({"file_name": f"val/{path.name.replace('pred', 'leftImg8bit')}"}, output))
    return samples


def run(evaluator, samples, **options):
    evaluator.reset()
    for sample, output in samples:
        evaluator.process([sample], [output])
    return evaluator.evaluate(**options)
