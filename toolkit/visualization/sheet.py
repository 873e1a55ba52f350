"""Contact sheets of a dataset's records, or of the samples that a loader yields."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from toolkit.io.images import read_pixels, reading_of, recorded_size_of
from toolkit.io.storage import StrPath, exists
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError, unknown_name
from toolkit.visualization.fonts import render_text
from toolkit.visualization.visualizer import ColorMode, Visualizer, _create_text_labels

logger = logging.getLogger(__name__)

_GAP = 8
_CAPTION_SIZE = 13
_GROUND, _CAPTION_COLOR = (20, 23, 30), (200, 205, 215)


@dataclass(frozen=True)
class _Tile:
    """An (H, W, 3) RGB image, and a dataset record or a mapped sample of what is in it."""

    image: np.ndarray
    contents: Mapping[str, Any]
    caption: str

    @property
    def aspect(self) -> float:
        return self.image.shape[1] / self.image.shape[0]


def draw_dataset(
    source: StrPath,
    *,
    images: StrPath | None = None,
    split: str | None = None,
    format: str | None = None,
    options: Mapping[str, str] | None = None,
    count: int = 16,
    classes: Sequence[str] = (),
    seed: int | None = None,
    width: int = 1600,
    columns: int = 4,
) -> np.ndarray:
    """Draw the first `count` images of a dataset. See `draw_records`.

    A caption starts with "RECORDED AS" if the file's size is not the record's, and with "NO IMAGE" if the
    dataset came without images.

    Args:
        source: a registered name, or a path that `read_dataset` reads with the next four arguments.
        classes: take only images with an object of one of these names.
        seed: take images at random.
    """
    from toolkit.data import DatasetCatalog, MetadataCatalog
    from toolkit.data.datasets import register_dataset

    name = os.fspath(source)
    with ExitStack() as stack:
        if is_path := name not in DatasetCatalog:
            if not exists(name):
                raise unknown_name("file, folder or registered dataset", name, DatasetCatalog)
            loadable = register_dataset(name, source, images, split=split, format=format, options=options)
            for registered in {name, *loadable}:
                stack.callback(DatasetCatalog.remove, registered)
                stack.callback(MetadataCatalog.remove, registered)
            if len(loadable) > 1:
                first, *others = (found.removeprefix(f"{name}_") for found in loadable)
                logger.warning("This is the split %s. Choose %s with --split.", first, " or ".join(others))
            name = loadable[0]
        elif images is not None or split is not None or format or options:
            raise InputError(f"{name} is a registered dataset, whose images, split and format are settled.")
        dataset = DatasetCatalog.get_table(name)
        records: Any = DatasetCatalog.get(name) if dataset is None else dataset
        metadata = MetadataCatalog.get(name).as_dict()
    order = (
        range(len(records)) if seed is None else np.random.default_rng(abs(seed)).permutation(len(records))
    )
    chosen: Iterator = map(records.__getitem__ if dataset is None else dataset.record, order)
    if classes:
        names = list(metadata.get("thing_classes", ()))
        for unknown in set(classes) - set(names):
            raise unknown_name("class", unknown, names)
        wanted = {number for number, known in enumerate(names) if known in classes}
        chosen = (r for r in chosen if any(a["category_id"] in wanted for a in _things(r)))
    # Registering a path has warned if its images are nowhere to be found. Its labels can still be seen.
    imageless = is_path and metadata.get("image_root") is None
    tiles = map(_imageless_tile if imageless else _record_tile, islice(chosen, max(count, 0)))
    return _sheet(tiles, metadata, width, columns)


def draw_records(
    records: Iterable[Mapping[str, Any]], metadata: Any = None, *, width: int = 1600, columns: int = 4
) -> np.ndarray:
    """Draw dataset dicts side by side, a colour to each class.

    Args:
        columns: how many images of the usual 4:3 shape fill a row.

    Returns:
        (H, `width`, 3) uint8 RGB.
    """
    return _sheet(map(_record_tile, records), metadata, width, columns)


def draw_batches(
    loader: Iterable[Any],
    metadata: Any = None,
    *,
    count: int = 16,
    image_format: str = "RGB",
    width: int = 1600,
    columns: int = 4,
) -> np.ndarray:
    """Draw the first `count` samples of a loader as the model gets them. See `draw_records`.

    Args:
        loader: yields lists of dicts with a (C, H, W) "image", and maybe "instances" and "sem_seg".
        image_format: the mapper's: "RGB", "BGR", "L" or "YUV-BT.601".
    """
    tiles = (
        _sample_tile(sample, number, image_format)
        for number, batch in enumerate(loader)
        for sample in _samples(batch)
    )
    return _sheet(islice(tiles, max(count, 0)), metadata, width, columns)


def _things(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [*record.get("annotations", ()), *(s for s in record.get("segments_info", ()) if s["isthing"])]


def _record_tile(record: Mapping[str, Any]) -> _Tile:
    recorded = recorded_size_of(record)
    try:
        image = read_pixels(record["file_name"], "RGB", **reading_of(record))
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(
            f"{record['file_name']}: there is no such image. Name the folder of the images with --images."
        ) from error
    caption = _describe(record, image)
    if recorded is not None and recorded != image.shape[:2]:
        caption = f"RECORDED AS {recorded[1]}x{recorded[0]}: {caption}"
    return _Tile(image, record, caption)


def _imageless_tile(record: Mapping[str, Any]) -> _Tile:
    if "height" not in record:
        return _record_tile(record)
    image = np.broadcast_to(np.uint8(60), (record["height"], record["width"], 3))
    return _Tile(image, record, f"NO IMAGE: {_describe(record, image)}")


def _samples(batch: Any) -> list[Mapping[str, Any]]:
    if isinstance(batch, Mapping) and isinstance(batch.get("image"), list):
        columns = {key: values for key, values in batch.items() if isinstance(values, list)}
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if isinstance(batch, list | tuple) and all(isinstance(s, Mapping) and "image" in s for s in batch):
        return list(batch)
    raise InputError(
        f'A batch to draw is a list of dicts with an "image", but this loader yields {batch!r:.80}.'
    )


def _sample_tile(sample: Mapping[str, Any], batch: int, image_format: str) -> _Tile:
    from toolkit.data.detection_utils import convert_image_to_rgb

    image = np.moveaxis(as_array(sample["image"]), 0, -1)
    if (
        image.dtype.kind == "f"
        and not image_format.startswith("YUV")
        and (image.min() < 0 or image.max() <= 1)
    ):
        # The mapper has normalised it.
        image = (image - image.min()) * (255 / (np.ptp(image) or 1))
    image = convert_image_to_rgb(image, image_format)
    return _Tile(image, sample, f"batch {batch}  {_describe(sample, image)}")


def _describe(record: Mapping[str, Any], image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}  {os.path.basename(record.get('file_name', ''))}"


def _draw(tile: _Tile, metadata: Any, height: int) -> np.ndarray:
    scale = height / tile.image.shape[0]
    visualizer = Visualizer(tile.image, metadata, scale, ColorMode.SEGMENTATION, font_size_scale=0.9)
    contents = tile.contents
    if "image" in contents:
        # Files and annotations that the mapper left in a sample are not in the frame of its image.
        contents = {key: contents[key] for key in ("sem_seg", "instances") if key in contents}
    try:
        visualizer.draw_dataset_dict(contents)
        if "instances" in contents:
            fields = contents["instances"].get_fields()
            classes = as_array(fields["gt_classes"]).tolist() if "gt_classes" in fields else None
            visualizer.overlay_instances(
                boxes=fields.get("gt_boxes"),
                labels=_create_text_labels(classes, None, visualizer.metadata.get("thing_classes")),
                masks=fields.get("gt_masks"),
                keypoints=fields.get("gt_keypoints"),
                assigned_colors=visualizer._thing_colors(classes),
            )
    except InputError as error:
        raise InputError(f"{tile.contents.get('file_name', tile.caption)}: {error}") from error
    return visualizer.output.get_image()


def _rows(tiles: Iterable[_Tile], span: float) -> Iterator[list[_Tile]]:
    """Runs of tiles whose aspect ratios add up to about `span`."""
    row: list[_Tile] = []
    for tile in tiles:
        if row and sum(t.aspect for t in row) + tile.aspect / 2 > span:
            yield row
            row = []
        row.append(tile)
    if row:
        yield row


def _sheet(tiles: Iterable[_Tile], metadata: Any, width: int, columns: int) -> np.ndarray:
    if not 0 < 32 * columns <= width:
        raise InputError(f"A sheet of width {width} has no room for {columns} columns.")
    metadata = metadata.as_dict() if hasattr(metadata, "as_dict") else dict(metadata or {})
    if (colors := metadata.get("thing_colors")) is not None:
        # Thin lines in a dark colour would be lost in a small picture.
        metadata["thing_colors"] = [np.add(color, 255 - max(color)) for color in colors]
    span = columns * 4 / 3
    strips = [np.full((_GAP, width, 3), _GROUND, np.uint8)]
    for row in _rows(tiles, span):
        # The tiles of a row share one height and fill its width, unless they are too few.
        room = width - _GAP * (len(row) + 1)
        height = max(1, int(room / max(sum(tile.aspect for tile in row), 0.8 * span)))
        strip = Image.new("RGB", (width, height + 2 * _CAPTION_SIZE), _GROUND)
        left = _GAP
        for tile in row:
            picture = _draw(tile, metadata, height)
            strip.paste(Image.fromarray(picture), (left, 0))
            caption = render_text(tile.caption, _CAPTION_SIZE)[:, : picture.shape[1]]
            strip.paste(_CAPTION_COLOR, (left, height + 2), Image.fromarray(caption))
            left += picture.shape[1] + _GAP
        strips.append(np.asarray(strip))
    if len(strips) == 1:
        raise InputError("There is no image to draw.")
    return np.concatenate(strips)
