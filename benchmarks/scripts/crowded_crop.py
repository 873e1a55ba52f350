"""Map a crop of a large image with many RLE masks: `LIBRARY SIDE COUNT`. Prints its time and added memory."""

import importlib
import json
import sys
import tempfile
import time

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.stopwatch import resident_mb

CROP = 1024


def crowded_record(file, side, count, box_mode):
    Image.new("RGB", (side, side)).save(file, "JPEG")
    annotations = []
    for x, y in np.random.default_rng(0).integers(0, side - 60, (count, 2)).tolist():
        [mask] = coco_mask.frPyObjects([[x, y, x + 60, y + 10, x + 20, y + 60]], side, side)
        annotations.append(
            {"bbox": [x, y, 60, 60], "bbox_mode": box_mode, "category_id": 0, "segmentation": mask}
        )
    return {"file_name": file, "height": side, "width": side, "annotations": annotations}


def main(library, side, count):
    data, structures = (importlib.import_module(f"{library}.{name}") for name in ("data", "structures"))
    mapper = data.DatasetMapper(
        True,
        augmentations=[data.transforms.RandomCrop("absolute", (CROP, CROP))],
        image_format="BGR",
        use_instance_mask=True,
        instance_mask_format="bitmask",
    )
    with tempfile.TemporaryDirectory() as folder:
        record = crowded_record(f"{folder}/large.jpg", side, count, structures.BoxMode.XYWH_ABS)
        np.random.seed(0)
        idle, start = resident_mb("VmRSS"), time.perf_counter()
        kept = len(mapper(record)["instances"])
        return {"seconds": time.perf_counter() - start, "mb": resident_mb("VmHWM") - idle, "kept": kept}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], *map(int, sys.argv[2:]))))
