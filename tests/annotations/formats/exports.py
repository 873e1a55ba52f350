"""Small files as labelling tools and public datasets write them."""

SIZE = (200, 100)
CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def labelme(*shapes, image="a.jpg"):
    """Of (label, type, points) or (..., further fields)."""
    listed = [
        {"label": label, "points": points, "group_id": None, "shape_type": kind, **(more[0] if more else {})}
        for label, kind, points, *more in shapes
    ]
    return {"shapes": listed, "imagePath": image, "imageData": None, "imageHeight": 100, "imageWidth": 200}


def cvat(shapes, labels="", more=""):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
        f"<meta><task><labels>{labels}</labels></task></meta>"
        f'<image id="0" name="a.jpg" width="200" height="100">{shapes}</image>{more}</annotations>'
    )


def region(key, parent=None, **value):
    """A result of Label Studio."""
    return {"id": key, "original_width": 200, "original_height": 100, "value": value, "parentID": parent}


def task(*regions, image="/data/upload/3/0a1b2c3d-a.jpg", **more):
    return {
        "id": 1,
        "annotations": [{"completed_by": 1, "result": regions, **more}],
        "data": {"image": image},
    }


def kitti_row(name, *corners):
    return f"{name} 0.25 1 -1.5 {' '.join(map(str, corners))} 1.5 1.6 3.9 0.5 1.4 20 -1.4\n"


# Each holds one cat at 10, 20, of 40 by 40 pixels.
READ = {
    "labelme": {"a.json": labelme(("cat", "rectangle", [[50, 60], [10, 20]])), "a.jpg": SIZE},
    "cvat": {
        "annotations.xml": cvat('<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>'),
        "images/a.jpg": SIZE,
    },
    "label-studio": {
        "export.json": [task(region("r", x=5, y=20, width=20, height=40, rectanglelabels=["cat"]))],
        "images/a.jpg": SIZE,
    },
    "sa-1b": {
        "a.json": {
            "image": {"image_id": 7, "width": 200, "height": 100, "file_name": "a.jpg"},
            "annotations": [
                {
                    "id": 9,
                    "bbox": [10, 20, 40, 40],
                    "area": 1600,
                    "segmentation": {"size": [100, 200], "counts": [1020, *[40, 60] * 39, 40, 15040]},
                    "predicted_iou": 0.9,
                }
            ],
        },
        "a.jpg": SIZE,
    },
    "kitti": {
        "training/label_2/a.txt": kitti_row("cat", 10, 20, 50, 60) + "\n" * 200,
        "training/image_2/a.jpg": SIZE,
    },
    "visdrone": {"annotations/a.txt": "10,20,40,40,1,4,0,0\n" + "\n" * 30, "images/a.jpg": SIZE},
    "csv": {"_annotations.csv": CSV_HEADER + "a.jpg,200,100,cat,10,20,50,60\n" + "\n" * 90, "a.jpg": SIZE},
}
UNREAD = {
    "via": {"via.json": {"a.jpg1": {"filename": "a.jpg", "regions": [{"shape_attributes": {}}]}}},
    "crowdhuman": {"annotation_val.odgt": {"ID": "a", "gtboxes": []}},
    "bdd100k": {"det_val.json": [{"name": "a.jpg", "labels": [{"category": "car", "box2d": {}}]}]},
    "createml": {"a.json": [{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]},
    "supervisely": {"ds/ann/a.jpg.json": {"size": {}, "objects": [{"classTitle": "cat"}]}},
    "vott": {"1-asset.json": {"asset": {"name": "a.jpg"}, "regions": []}},
    "labelbox": {"export.ndjson": {"data_row": {"id": "a"}}},
    "labelme-xml": {"a.xml": "<annotation><object><deleted>0</deleted><polygon><pt>"},
    "mot": {"gt/gt.txt": "1,1,912,484,97,109,0,7,1\n"},
    "kitti-tracking": {"label_02/0000.txt": "0 1 " + kitti_row("Car", 10, 20, 50, 60)},
    "wider-face": {"wider_face_val_bbx_gt.txt": "0--Parade/a.jpg\n1\n10 20 40 40 0 0 0 0 0 0\n"},
    "tfrecord": {"train.tfrecord": b"\x08\0\0\0"},
    "archive": {"export.json.gz": b"\x1f\x8b\x08"},
    "other-table": {"labels.csv": "image,x,y,w,h\na.jpg,10,20,40,40\n"},
}
