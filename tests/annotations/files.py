"""Write small datasets by hand, and look at what was read."""

import json
import os
import resource
import subprocess
import sys

from PIL import Image


def write(root, files):
    """Write `{name: contents}`: text, bytes, JSON for a dict or list, or an image for (width, height)."""
    for name, contents in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, tuple):
            Image.new("RGB", contents, (len(name), sum(name.encode()) % 256, 90)).save(path)
        elif isinstance(contents, dict | list):
            path.write_text(json.dumps(contents))
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return root


def objects(table):
    """Each object as (image name, class name, x, y, width, height), sorted."""
    found = table.annotations
    rows = zip(found.image, found.category, found.boxes.round(4).tolist(), strict=True)
    return sorted((table.images.file_names[i], table.categories.names[c], *box) for i, c, box in rows)


def voc_xml(*boxes, name="a.jpg", size=(200, 100), inside=""):
    """A VOC file of (class, xmin, ymin, xmax, ymax) boxes, each of which also holds `inside`."""
    elements = "".join(
        f"<object><name>{label}</name>{inside}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for label, a, b, c, d in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n<filename>{name}</filename>{sides}\n{elements}</annotation>\n"


def coco(*boxes, images=("a.jpg",), classes=("cat", "dog"), size=(200, 100)):
    """A COCO document of (image id, category id, box) or (..., further fields). Ids count from 1."""
    return {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]}
            for n, name in enumerate(images, 1)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": category,
                "bbox": box,
                "area": box[2] * box[3],
                **(more[0] if more else {}),
            }
            for n, (image, category, box, *more) in enumerate(boxes, 1)
        ],
    }


def run_capped(code, *args):
    """Run Python with 1 GB of memory and 20 s of processor time. Returns what it printed."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [sys.executable, "-c", code, *map(str, args)]
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, env=os.environ | threads)
    assert done.returncode == 0, done.stderr
    return done.stdout
