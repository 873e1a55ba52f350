"""Generated COCO data, and a table's contents in a form that compares with ==."""

import numpy as np

from toolkit.annotations import rle


def random_dataset(seed, images=5, annotations=20):
    """Clean ground truth with polygons, both kinds of RLE, keypoints and extra fields."""
    rng = np.random.default_rng(seed)
    listed = [
        {"id": 10 * i + 3, "file_name": f"{i}.jpg", "height": 8 + i % 3, "width": 12, "license": i}
        for i in range(images)
    ]
    objects = []
    for i in range(annotations):
        image = listed[rng.integers(images)]
        mask = rle.encode(rng.random((image["height"], image["width"])) < 0.2)
        polygons = [rng.uniform(0, 12, 2 * rng.integers(3, 6)).round(2).tolist() for _ in range(1 + i % 2)]
        keypoints = {"keypoints": [*rng.integers(1, 8, 2).tolist(), 2, 0, 0, 0], "num_keypoints": 1}
        objects.append(
            {
                "id": i + 1,
                "image_id": image["id"],
                "category_id": int(rng.choice([2, 7, 11])),
                "bbox": rng.uniform(1, 6, 4).tolist(),
                "area": float(rng.uniform(1, 30)),
                "iscrowd": int(i % 4 == 2),
                "segmentation": [polygons, mask, rle.uncompress(mask), polygons][i % 4],
                **(keypoints if i % 3 else {"attributes": {"occluded": False}}),
            }
        )
    categories = [{"id": i, "name": f"class {i}", "supercategory": "thing"} for i in (2, 7, 11)]
    return {"images": listed, "annotations": objects, "categories": categories}


def contents(table):
    """Each part's columns as lists."""

    def rows(column):
        if column is None or isinstance(column, np.ndarray):
            return np.asarray(column).tolist()
        return [plain(column[row]) for row in range(len(column))]

    def plain(value):
        return [*map(plain, value)] if isinstance(value, list) else getattr(value, "tolist", lambda: value)()

    parts = {name: getattr(table, name).__getstate__() for name in ("images", "categories", "annotations")}
    return {name: {key: rows(column) for key, column in part.items()} for name, part in parts.items()}
