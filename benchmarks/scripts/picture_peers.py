"""What `toolkit show` and `toolkit report` do, in other libraries: `FUNCTION ARGUMENT ...`."""

import sys


def show(root: str, count: str, folder: str) -> None:
    from detectron2.data import MetadataCatalog
    from detectron2.data.datasets import load_coco_json
    from detectron2.data.detection_utils import read_image
    from detectron2.utils.visualizer import Visualizer

    for record in load_coco_json(f"{root}/truth.json", f"{root}/images", "shown")[: int(count)]:
        visualizer = Visualizer(read_image(record["file_name"], "RGB"), MetadataCatalog.get("shown"), 0.6)
        visualizer.draw_dataset_dict(record).save(f"{folder}/{record['image_id']}.jpg")


def report(kind: str, truth: str, folder: str, *predictions: str) -> None:
    """hotcoco's PDF, and the numbers of our page that it lacks. It draws no image."""
    import hotcoco.plot

    dataset, runs = hotcoco.COCO(truth), []
    for path in predictions:
        iou_type = "segm" if kind == "segm" else "bbox"
        runs.append(hotcoco.COCOeval(dataset, dataset.loadRes(path), iou_type, lvis_style=kind == "lvis"))
        runs[-1].run()
        runs[-1].tide_errors()
    runs[0].confusion_matrix()
    runs[0].image_diagnostics()
    if len(runs) > 1:
        # Our 1,000 resamples would take it minutes.
        hotcoco.compare(*runs, n_bootstrap=10)
    hotcoco.plot.report(runs[0], save_path=f"{folder}/report.pdf")


if __name__ == "__main__":
    {"show": show, "report": report}[sys.argv[1]](*sys.argv[2:])
