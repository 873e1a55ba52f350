"""A trained model that takes images."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from toolkit.config import instantiate
from toolkit.data import DatasetMapper, MetadataCatalog
from toolkit.data.detection_utils import convert_PIL_to_numpy
from toolkit.data.transforms.pixels import contiguous
from toolkit.engine.assembly.config import check_overrides, load_config, runner_arguments
from toolkit.engine.assembly.parts import Parts, dataset_names
from toolkit.engine.inference.ahead import map_ahead
from toolkit.engine.inference.tiling import predict_on_tiles
from toolkit.engine.inference.weights import load_weights, name_weights
from toolkit.engine.runner import Runner
from toolkit.engine.state.classes import classes_of
from toolkit.io.storage import StrPath
from toolkit.modeling.adapters import HuggingFaceDetector, TorchvisionDetector
from toolkit.modeling.samples import predict_samples
from toolkit.modeling.tiles import TiledDetector
from toolkit.structures import Instances
from toolkit.utils.devices import move_to
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr")
_MOST_THREADS, _GPU_BATCH = 4, 4


class Predictor:
    """Runs a model on images as `toolkit test` would, with the same weights, mapper and `tta`.

    It reads no dataset, unless the model takes its classes from one whose names no run or metadata holds.

    Args:
        config: a run's folder, a config file or its path in the model zoo.
        overrides: `key=value` changes to the config.
        checkpoint: by default the weights that `toolkit test` would choose.
        score_threshold: drop objects that score less.
        tile: predict on tiles of this many pixels. By default as the run was trained, and 0 for none.
        batch_size: how many images in a row the model gets at once, if they have one size, so that none is
            padded. By default the test loader's, or else 4 for Hugging Face and torchvision on a GPU, or 1.
        options: how to decode files, by the names of `PixelRules`, such as "pixel_range".

    Attributes:
        metadata: for the Visualizer. Its "thing_classes" name the `pred_classes`, if the names are known.
        threads: how many images are read at a time.
    """

    def __init__(
        self,
        config: StrPath,
        overrides: Sequence[str] = (),
        *,
        checkpoint: StrPath | None = None,
        score_threshold: float = 0.0,
        tile: int | None = None,
        batch_size: int | None = None,
        options: Mapping[str, str] | None = None,
    ) -> None:
        cfg = load_config(os.fspath(config), overrides)
        check_overrides(cfg, overrides)
        predict_on_tiles(cfg, tile)
        arguments = runner_arguments(cfg)
        loader = arguments.get("test_dataloader")
        if not isinstance(loader, Mapping) or loader.get("mapper") is None:
            raise InputError("To prepare images for the model, the config needs a dataloader.test.mapper.")
        runner = Runner.from_cfg(cfg)
        name_weights(runner, load_weights(runner, os.fspath(checkpoint or ""), overrides))
        self.model = Parts(runner.model, None, {}, {}, arguments.get("tta")).predictor("test").eval()
        self.mapper, self.score_threshold = instantiate(loader["mapper"]), score_threshold
        is_known = isinstance(self.model, HuggingFaceDetector | TorchvisionDetector)
        usual = _GPU_BATCH if is_known and self.model.labels.is_cuda else 1
        self.batch_size = loader.get("batch_size", usual) if batch_size is None else batch_size
        if self.batch_size < 1:
            raise InputError(f"The batch size counts from 1, and is not {self.batch_size}.")
        # A user's mapper may not be safe in several threads, and images that need tiles may be huge.
        is_plain = type(self.mapper) is DatasetMapper and not isinstance(self.model, TiledDetector)
        self.threads = min(get_num_threads(), _MOST_THREADS) if is_plain else 1
        self._rules = dict(options or {})
        names = dataset_names(loader)
        known = MetadataCatalog.get(names[0]).as_dict() if names else {}
        self.metadata: dict[str, Any] = classes_of(names) | runner.classes
        if own := getattr(runner.model, "own_classes", None):
            self.metadata["thing_classes"] = own
        if self.metadata.get("keypoint_names") == [*(known.get("keypoint_names") or ())]:
            self.metadata["keypoint_connection_rules"] = known.get("keypoint_connection_rules")

    def __call__(self, image: Any) -> Any:
        """The model's output, such as `{"instances": Instances}`, on the CPU and at the image's own size.

        Args:
            image: a path or URL, a file's bytes, a Pillow image, or uint8 (H, W, 3) RGB or (H, W) pixels.
                A list of images gives a list of outputs.
        """
        if isinstance(image, list | tuple):
            return [output for _, output in self.run(read.result() for read in self.read_ahead(image))]
        [(_, output)] = self.run([self.prepare(image)])
        return output

    def read_ahead(self, images: Iterable[Any]) -> Iterator[Future[dict[str, Any]]]:
        """`prepare` for each image, in threads that stay a few images ahead of the caller."""
        return map_ahead(self.prepare, map(_loaded, images), self.threads)

    def prepare(self, image: Any) -> dict[str, Any]:
        """The model's input for one image."""
        if isinstance(image, str | os.PathLike):
            return self.mapper({**self._rules, "file_name": os.fspath(image)})
        if not isinstance(self.mapper, DatasetMapper):
            raise InputError("The config's test mapper is no DatasetMapper, so give it the image's path.")
        if not isinstance(image, bytes):
            image = _as_pixels(image, self.mapper.image_format)
        return self.mapper({**self._rules, "image": image})

    def run(self, samples: Iterable[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], Any]]:
        """Each of the samples that `prepare` gave, with its output."""
        for _, alike in itertools.groupby(
            samples, lambda sample: getattr(sample.get("image"), "shape", object())
        ):
            while batch := [*itertools.islice(alike, self.batch_size)]:
                with torch.no_grad():
                    outputs = predict_samples(self.model, batch)
                yield from zip(batch, map(self._finished, outputs), strict=True)

    def _finished(self, output: Any) -> Any:
        found = output.get("instances") if isinstance(output, Mapping) else None
        if isinstance(found, Instances) and found.has("scores"):
            output = {**output, "instances": found[found.scores >= self.score_threshold]}
        return move_to(output, torch.device("cpu"))


def _loaded(image: Any) -> Any:
    """A list may hold one Pillow image twice, and two threads cannot read its file."""
    if isinstance(image, Image.Image):
        image.load()
    return image


def _as_pixels(image: Any, format: str) -> np.ndarray:
    if isinstance(image, Image.Image):
        if image.mode not in _EIGHT_BIT_MODES:
            raise InputError(f"This image's mode is {image.mode}. Scale it to 8 bits, or give its path.")
        return convert_PIL_to_numpy(ImageOps.exif_transpose(image).convert("RGB"), format)
    pixels = np.asarray(image)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (3,), (4,))
        or not pixels.size
    ):
        raise InputError(f"An image is uint8 (H, W, 3) RGB or (H, W), not {pixels.dtype} {pixels.shape}.")
    if pixels.shape[2:] == (3,) and format in ("RGB", "BGR"):
        return contiguous(pixels[..., ::-1]) if format == "BGR" else pixels.copy()
    return convert_PIL_to_numpy(Image.fromarray(pixels).convert("RGB"), format)
