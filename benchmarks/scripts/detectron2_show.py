"""What `toolkit show` does, with Detectron2: `python -m benchmarks.scripts.detectron2_show COUNT FOLDER`."""

import sys

from detectron2.data import MetadataCatalog
from detectron2.data.datasets import load_coco_json
from detectron2.data.detection_utils import read_image
from detectron2.utils.visualizer import Visualizer

from benchmarks.harness import DATASETS

if __name__ == "__main__":
    count, folder = int(sys.argv[1]), sys.argv[2]
    coco = DATASETS / "coco"
    records = load_coco_json(f"{coco}/annotations/instances_val2017_100.json", f"{coco}/val2017", "shown")
    for record in records[:count]:
        visualizer = Visualizer(
            read_image(record["file_name"], "RGB"), MetadataCatalog.get("shown"), scale=0.6
        )
        visualizer.draw_dataset_dict(record).save(f"{folder}/{record['image_id']}.jpg")
