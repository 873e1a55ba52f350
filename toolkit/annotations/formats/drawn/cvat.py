"""Read "CVAT for images": one XML file with the labels of a project, and the shapes of all its images."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from toolkit.annotations.formats.common.building import file_splits, find_images, reporter_for
from toolkit.annotations.formats.common.samples import files_like
from toolkit.annotations.formats.drawn.objects import POINTS_OPTION, Drawn, Vocabulary, drawn_layout
from toolkit.annotations.formats.drawn.reading import add_shape, reading
from toolkit.annotations.formats.drawn.shapes import (
    Drawing,
    Shape,
    blank_mask,
    box_around,
    ellipse,
    numbers,
    pasted,
    points_of,
    size_of,
)
from toolkit.annotations.formats.interface import Claim, Format, Layout
from toolkit.annotations.formats.source import Source
from toolkit.annotations.problems import Problem
from toolkit.io import storage
from toolkit.utils.errors import InputError

_START = rb"(<[?!][^>]*>\s*)*<annotations[^>]*>.*<(version>|meta>|image\s[^>]*name=|track\s)"


class Cvat(Format):
    title = "CVAT"
    file_kind = "XML"
    refines = ("voc",)
    options = POINTS_OPTION

    def recognise(self, source: Source) -> Claim | None:
        return Claim(files) if (files := files_like(source, ".xml", _START)) else None

    def layout(self, source: Source, files: Sequence[str]) -> Layout:
        splits, labels = {}, []
        for own_split, file in file_splits(files).items():
            root = _parse(source.locate(file))
            labels += root.findall("meta/*/labels/label")
            subsets = defaultdict(list)
            for image in root.findall("image"):
                subsets[image.get("subset") or own_split].append(image)
            for subset, images in (subsets or {own_split: []}).items():
                split = (
                    subset if len(files) == 1 else own_split if len(subsets) <= 1 else f"{own_split}_{subset}"
                )
                splits[split] = partial(_read, source, file, subset, images)
        return drawn_layout(source, splits, _vocabulary(labels))


def _parse(path: str) -> Element:
    try:
        root = ElementTree.fromstring(storage.read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: this is not valid XML ({error}). Export it again.") from None
    if root.find("track") is not None:
        raise InputError(
            f'{path} holds CVAT video tracks, which toolkit does not read. Export "CVAT for images" instead.'
        )
    return root


def _vocabulary(labels: list[Element]) -> Vocabulary:
    """A skeleton's points are labels with a parent, and its edges are the lines of its SVG."""
    classes, keypoints, edges = [], [], {}
    for label in labels:
        name = label.findtext("name", "").strip()
        if label.findtext("parent"):
            keypoints.append(name)
        elif label.findtext("type") != "tag":
            classes.append(name)
        svg = label.findtext("svg", "").split("<")
        tags = [dict(re.findall(r'data-([\w-]+)="([^"]*)"', tag)) for tag in svg]
        nodes = {tag.get("node-id"): tag.get("label-name", "") for tag in tags}
        edges[name] = [
            (nodes.get(tag["node-from"], ""), nodes.get(tag.get("node-to"), ""))
            for tag in tags
            if "node-from" in tag
        ]
    edges = {name: [edge for edge in each if {*edge} <= {*keypoints}] for name, each in edges.items()}
    return Vocabulary([*dict.fromkeys(classes)], keypoints, edges)


def _read(
    source: Source, file: str, split: str, images: list[Element], problems: list[Problem] | None
) -> Drawn:
    reporter = reporter_for(source, source.locate(file), problems)
    drawings = []
    for position, image in enumerate(images):
        with reading(reporter, f"image {image.get('id', position)}", "bad-label"):
            drawing = Drawing(image.attrib["name"], size_of(image.get("height"), image.get("width")))
            for number, element in enumerate(image, 1):
                with reading(reporter, record := f"{drawing.name} shape {number}"):
                    if element.tag == "tag":
                        drawing.extras.setdefault("tags", []).append(element.attrib["label"])
                    elif element.get("outside") != "1":
                        add_shape(drawing, _shape(record, element, drawing.size), element.tag, reporter)
            drawings.append(drawing)
    return Drawn(drawings, find_images(source, file, split, [each.name for each in drawings]), reporter)


def _shape(record: str, element: Element, size: tuple[int, int]) -> Shape:
    fields, group = element.attrib, element.get("group_id", "0")
    extras: dict[str, Any] = {each.attrib["name"]: each.text or "" for each in element.findall("attribute")}
    iscrowd = any(extras.get(name, "").lower() in ("1", "true") for name in ("iscrowd", "is_crowd"))
    extras |= {
        key: int(fields[key]) for key in ("occluded", "z_order", "group_id") if fields.get(key, "0") != "0"
    }
    shape = Shape(record, fields["label"].strip(), None if group == "0" else group, extras, iscrowd)

    def values(*keys: str) -> np.ndarray:
        return numbers(*(fields[key] for key in keys))

    (clockwise,) = numbers(fields.get("rotation", 0))
    if element.tag == "box":
        shape.box = box_around(values("xtl", "ytl", "xbr", "ybr").reshape(2, 2), clockwise)
    elif element.tag == "polygon":
        shape.polygon = _points(element)
    elif element.tag == "ellipse":
        shape.polygon = ellipse(values("cx", "cy"), values("rx", "ry"), clockwise)
    elif element.tag == "mask":
        left, top, width, height = map(int, values("left", "top", "width", "height"))
        runs = [*map(int, fields["rle"].split(","))]
        if sum(runs) != blank_mask((height, width)).size:
            raise ValueError("the runs of its mask do not add up to its width times its height")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        shape.mask = pasted(patch, left, top, size)
    elif element.tag == "points":
        points = _points(element)
        names = [f"{shape.label}_{n + 1}" for n in range(len(points))] if len(points) > 1 else [shape.label]
        shape.points = {n: (x, y, _visibility(element)) for n, (x, y) in zip(names, points, strict=True)}
    elif element.tag == "skeleton":
        shape.is_skeleton = True
        for point in element.findall("points"):
            x, y = _points(point)[0]
            shape.points[point.attrib["label"].strip()] = x, y, _visibility(point)
    return shape


def _points(element: Element) -> np.ndarray:
    return points_of([point.split(",") for point in element.attrib["points"].split(";")])


def _visibility(point: Element) -> int:
    return 0 if point.get("outside") == "1" else 1 if point.get("occluded") == "1" else 2
