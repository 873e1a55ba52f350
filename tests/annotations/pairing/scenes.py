"""One small dataset in several formats, and exact predictions for it."""

from tests.annotations.files import coco, voc_xml, write
from toolkit.evaluation import evaluate_detections

SIZE = (100, 80)
NAMES = ["a", "b", "c"]
# Each object is a stem, a class number and a box.
OBJECTS = [("x", 0, [10, 10, 20, 20]), ("x", 1, [50, 40, 30, 20]), ("y", 2, [20, 30, 40, 40])]


def fractions(box):
    x, y, w, h = box
    return f"{(x + w / 2) / 100} {(y + h / 2) / 80} {w / 100} {h / 80}"


def text_files(objects, row="{number} {box} 0.9", folder=""):
    files = {}
    for stem, number, box in objects:
        name = f"{folder}{stem}.txt"
        files[name] = files.get(name, "") + row.format(number=number, box=fractions(box)) + "\n"
    return files


def as_coco(objects=OBJECTS, ids=(1, 2, 3), names=NAMES):
    stems = sorted({stem for stem, _, _ in objects})
    boxes = [(stems.index(stem) + 1, ids[number], box) for stem, number, box in objects]
    document = coco(*boxes, images=[f"{stem}.jpg" for stem in stems], size=SIZE)
    return document | {"categories": [{"id": n, "name": name} for n, name in zip(ids, names, strict=True)]}


def dataset(format, folder, objects=OBJECTS, names=NAMES):
    stems = {stem for stem, _, _ in objects}
    if format == "coco":
        return write(folder, {"gt.json": as_coco(objects, (3, 7, 9), names)}) / "gt.json"
    if format == "voc":
        corners = [(s, (names[n], x + 1, y + 1, x + w, y + h)) for s, n, (x, y, w, h) in objects]
        files = {
            f"{stem}.xml": voc_xml(*(box for s, box in corners if s == stem), name=f"{stem}.jpg", size=SIZE)
            for stem in stems
        }
        return write(folder / "voc", files | {"classes.txt": "\n".join(names)})
    files = text_files(objects, "{number} {box}", "labels/val/") | {
        f"images/val/{s}.jpg": SIZE for s in stems
    }
    return write(folder / "yolo", files | {"data.yaml": f"val: images/val\nnames: {names}"})


def records(objects=OBJECTS, first=0, **fields):
    """Results whose classes count from `first`. `fields` are functions of a stem and a class number."""
    return [
        {"image_id": stem, "category_id": number + first, "bbox": box, "score": 0.9}
        | {key: value(stem, number) for key, value in fields.items()}
        for stem, number, box in objects
    ]


def ap(truth, predictions, iou_type=None, **options):
    return round(evaluate_detections(truth, predictions, iou_type, pred_options=options).summary["AP"], 2)
