"""The standard recipe in the loaders that run on threads. They load images only, without annotations."""

import json
import random
from pathlib import Path

import numpy as np

SHORT_EDGES, MAX_SIZE = (640, 672, 704, 736, 768, 800), 1333
BATCH_SIZE = 16


def image_files(json_file, image_root):
    return [
        f"{image_root}/{image['file_name']}" for image in json.loads(Path(json_file).read_bytes())["images"]
    ]


def endlessly_shuffled(items):
    while True:
        yield from random.sample(items, len(items))


def drawn_size(height, width, short_edges=SHORT_EDGES, max_size=MAX_SIZE):
    """The height and width that `ResizeShortestEdge` could choose."""
    scale = min(random.choice(short_edges) / min(height, width), max_size / max(height, width))
    return round(height * scale), round(width * scale)


def spdl(json_file, image_root, reduced=False):
    """SPDL's threads around simplejpeg and OpenCV. If `reduced`, a JPEG is decoded no larger than needed."""
    import cv2
    import simplejpeg
    import torch
    from spdl.pipeline import PipelineBuilder

    cv2.setNumThreads(0)

    def load(file):
        data = Path(file).read_bytes()
        height, width = drawn_size(*simplejpeg.decode_jpeg_header(data)[:2])
        least = {"min_height": height, "min_width": width} if reduced else {}
        image = cv2.resize(simplejpeg.decode_jpeg(data, "BGR", **least), (width, height))
        if random.random() < 0.5:
            image = cv2.flip(image, 1)
        return torch.from_numpy(np.ascontiguousarray(image.transpose(2, 0, 1)))

    def build(workers):
        source = PipelineBuilder().add_source(endlessly_shuffled(image_files(json_file, image_root)))
        stages = source.pipe(load, concurrency=workers).aggregate(BATCH_SIZE).add_sink(2)
        pipeline = stages.build(num_threads=workers)
        with pipeline.auto_stop():
            yield from pipeline

    return build


def dali(json_file, image_root):
    """DALI on the CPU."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH_SIZE, device_id=None)
    def recipe():
        data, _ = fn.readers.file(files=image_files(json_file, image_root), random_shuffle=True)
        image = fn.decoders.image(data, device="cpu", output_type=types.BGR)
        edge = fn.random.uniform(values=[float(edge) for edge in SHORT_EDGES])
        image = fn.resize(image, resize_shorter=edge, max_size=MAX_SIZE)
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), dtype=types.UINT8)

    def build(workers):
        pipeline = recipe(num_threads=workers)
        while True:
            yield pipeline.run()[0]

    return build
