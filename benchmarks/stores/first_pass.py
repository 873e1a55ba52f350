"""Time the first pass of the standard recipe, with an empty cache: `LIBRARY WORKERS PATH [IMAGES]`.

The clock runs from the start of the workers to the last batch. The peers load boxes, and toolkit masks too.
"""

import glob
import json
import os
import resource
import shutil
import sys
import tempfile
import time

import torch

from benchmarks.loaders.pipelines import BATCH_SIZE, SHORT_EDGES

SHUFFLE_BUFFER = 1000


def toolkit(workers, path, images=None):
    from toolkit import data
    from toolkit.data import transforms as T

    [name] = data.datasets.register_dataset("benchmark", path, images)
    records = data.get_detection_dataset_dicts(name, filter_empty=False)
    augmentations = [T.ResizeShortestEdge(SHORT_EDGES, 1333, "choice"), T.RandomFlip()]
    mapper = data.DatasetMapper(True, augmentations=augmentations, image_format="BGR", use_instance_mask=True)
    sampler = data.samplers.DefaultSampler(records, seed=0)
    return data.build_detection_train_loader(
        records, mapper=mapper, sampler=sampler, total_batch_size=BATCH_SIZE, num_workers=workers, seed=0
    )


def _torchvision():
    """A function from an image's file and its objects to a sample, on torchvision's fastest path."""
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    transform = v2.Compose([v2.RandomShortestSize(SHORT_EDGES, 1333), v2.RandomHorizontalFlip()])

    def sample(contents, objects):
        encoded = torch.frombuffer(bytearray(contents), dtype=torch.uint8)
        image = tv_tensors.Image(decode_image(encoded, mode="RGB"))
        rows = torch.tensor(objects["bbox"]).reshape(-1, 4)
        boxes = tv_tensors.BoundingBoxes(rows, format="XYWH", canvas_size=image.shape[-2:])
        return transform(image, {"boxes": boxes, "labels": torch.tensor(objects["category"])})

    return sample


def webdataset(workers, path):
    from webdataset import WebDataset

    sample, shards = _torchvision(), sorted(glob.glob(f"{path}/*.tar"))
    stream = WebDataset(shards, shardshuffle=len(shards), empty_check=False).shuffle(SHUFFLE_BUFFER)
    stream = stream.map(lambda files: sample(files["jpg"], json.loads(files["json"])["objects"]))
    return torch.utils.data.DataLoader(stream, BATCH_SIZE, num_workers=workers, collate_fn=list)


def datasets(workers, path):
    os.environ.update(HF_HUB_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0", HF_HOME=os.environ["TOOLKIT_CACHE"])
    from datasets import Image, load_dataset

    rows = load_dataset("parquet", data_files=sorted(glob.glob(f"{path}/*.parquet")), streaming=True)["train"]
    rows = rows.select_columns(["image", "objects"])
    rows = rows.cast_column("image", Image(decode=False)).shuffle(seed=0, buffer_size=SHUFFLE_BUFFER)
    sample = _torchvision()

    def collate(batch):
        return [sample(row["image"]["bytes"], row["objects"]) for row in batch]

    return torch.utils.data.DataLoader(rows, BATCH_SIZE, num_workers=workers, collate_fn=collate)


def main(library, workers, *source):
    contender = {each.__name__: each for each in (toolkit, webdataset, datasets)}[library]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TOOLKIT_CACHE=cache, no_proxy="127.0.0.1")
        loader = contender(int(workers), *source)
        if library == "toolkit":
            # Reading the dataset has looked into some images, which must not count as a head start.
            shutil.rmtree(cache)
        start, cpu = time.perf_counter(), time.process_time()
        count = sum(map(len, loader))
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    cpu += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(json.dumps({"seconds": seconds / count, "cpu_seconds": cpu / count}))


if __name__ == "__main__":
    main(*sys.argv[1:])
