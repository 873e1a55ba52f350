"""pycocotools' `COCO`. Its containers are ordinary dicts and lists, each built when it is first touched."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from toolkit.io import storage
from toolkit.pycocotools import mask as maskUtils
from toolkit.pycocotools.copying import deep_copy
from toolkit.pycocotools.errors import ContentError, MissingKeyError
from toolkit.pycocotools.packed import PackedFile
from toolkit.pycocotools.results import require_images, results_dataset
from toolkit.utils.collector import collector_paused

Record = dict[str, Any]

_INDEXES = ("anns", "imgs", "cats", "imgToAnns", "catToImgs")


class COCO:
    """Annotations or results, from a file or from a `dataset` that is assigned before `createIndex()`.

    The file is read at once, so it may be deleted or rewritten before the containers are built.

    Attributes:
        dataset: the parsed JSON.
        anns, imgs, cats: its records by id.
        imgToAnns: each image's annotations.
        catToImgs: for each category, the image id of each of its annotations.
    """

    # Until a container is touched: the file, and for results the dataset that they belong to.
    _file: PackedFile | None = None
    _truth: "COCO | None" = None
    # The lists as `createIndex` found them.
    _lists: Mapping[str, list[Record]] = {}

    def __init__(self, annotation_file: storage.StrPath | None = None) -> None:
        if annotation_file is not None:
            self._file = PackedFile(annotation_file, results=False)
            if not self._file.regular:
                self._unpack()
            self.createIndex()

    def __copy__(self) -> "COCO":
        twin = object.__new__(type(self))
        shared = {name: getattr(self, name) for name in ("dataset", *_INDEXES)}
        vars(twin).update(vars(self) | shared)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "COCO":
        twin = memo[id(self)] = object.__new__(type(self))
        # A subclass may leave things out of its state, as for pickling.
        state = self.__getstate__() if hasattr(self, "__getstate__") else vars(self)
        with collector_paused():
            getattr(twin, "__setstate__", vars(twin).update)(deep_copy(state or {}, memo))
        return twin

    @cached_property
    def dataset(self) -> dict[str, Any]:
        self._unpack()
        return vars(self).get("dataset", {})

    @cached_property
    def anns(self) -> dict[Any, Record]:
        return self._by_id("annotations")

    @cached_property
    def imgs(self) -> dict[Any, Record]:
        return self._by_id("images")

    @cached_property
    def cats(self) -> dict[Any, Record]:
        return self._by_id("categories")

    @cached_property
    def imgToAnns(self) -> dict[Any, list[Record]]:
        groups = defaultdict(list)
        for ann in self._listed("annotations"):
            groups[ann["image_id"]].append(ann)
        return groups

    @cached_property
    def catToImgs(self) -> dict[Any, list[Any]]:
        groups, anns = defaultdict(list), self._listed("annotations")
        for ann in anns if "categories" in self._lists else ():
            groups[ann["category_id"]].append(ann["image_id"])
        return groups

    def createIndex(self) -> None:
        """Make the other containers follow `dataset`."""
        if self._file is None or "dataset" in vars(self):
            self._index(self.dataset)
        for name in _INDEXES:
            vars(self).pop(name, None)

    def info(self) -> None:
        for key, value in self.dataset.get("info", {}).items():
            print(f"{key}: {value}")

    def getAnnIds(
        self, imgIds: Any = (), catIds: Any = (), areaRng: Sequence[float] = (), iscrowd: Any = None
    ) -> list[Any]:
        """The ids of the annotations that pass every filter given. `areaRng` leaves out both its ends."""
        images, categories = _several(imgIds), set(_several(catIds))
        anns = self._of_images(images) if images else self.dataset.get("annotations", ())
        return [
            ann["id"]
            for ann in anns
            if (not categories or ann["category_id"] in categories)
            and (not len(areaRng) or areaRng[0] < ann["area"] < areaRng[1])
            and (iscrowd is None or ann.get("iscrowd", 0) == iscrowd)
        ]

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the categories that pass every filter given, in the order of the file."""
        filters = {"name": _several(catNms), "supercategory": _several(supNms), "id": _several(catIds)}
        filters = {key: wanted for key, wanted in filters.items() if wanted}
        if not filters and (file := self._packed_truth()):
            return file.ids("categories")
        return [
            category["id"]
            for category in self.dataset.get("categories", ())
            if all(category.get(key) in wanted for key, wanted in filters.items())
        ]

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> list[Any]:
        """The ids of the images, among `imgIds` if given, that have every one of `catIds`."""
        images, categories = _several(imgIds), _several(catIds)
        if not (images or categories):
            file = self._packed_truth()
            return list(dict.fromkeys(file.ids("images")) if file else self.imgs)
        chosen = set(images or self.catToImgs[categories.pop(0)])
        for category in categories:
            chosen &= set(self.catToImgs[category])
        return list(chosen)

    def loadAnns(self, ids: Any = ()) -> list[Record]:
        return _looked_up(self.anns, ids, "annotation")

    def loadCats(self, ids: Any = ()) -> list[Record]:
        return _looked_up(self.cats, ids, "category")

    def loadImgs(self, ids: Any = ()) -> list[Record]:
        return _looked_up(self.imgs, ids, "image")

    def loadRes(self, resFile: Any) -> "COCO":
        """Results for these images, from a path, an (N, 7) array, or a list, whose dicts gain fields."""
        found = COCO()
        if isinstance(resFile, str | os.PathLike):
            file = PackedFile(resFile, results=True)
            if file.regular:
                named = file.records("annotations").keys("image")
                require_images(np.unique(named).tolist(), set(self.getImgIds()))
                found._file, found._truth = file, self
                return found
            resFile = file.load()
        elif isinstance(resFile, np.ndarray):
            resFile = self.loadNumpyAnnotations(resFile)
        found.dataset = results_dataset(resFile, self.dataset, self.imgs)
        found.createIndex()
        return found

    def loadNumpyAnnotations(self, data: np.ndarray) -> list[Record]:
        """Results from (N, 7) rows of image id, x, y, width, height, score and category id."""
        if np.ndim(data) != 2 or data.shape[1] != 7:
            raise ContentError(
                "An array of results has rows of image id, x, y, width, height, score and category id, "
                f"but this one is {np.shape(data)}."
            )
        return [
            {"image_id": int(image), "bbox": box, "score": score, "category_id": int(category)}
            for image, *box, score, category in data
        ]

    def annToRLE(self, ann: Record) -> Record:
        """An annotation's polygons or RLE, as one compressed RLE."""
        shape = ann["segmentation"]
        if isinstance(shape, Mapping):
            return maskUtils.merge([shape]) if isinstance(shape["counts"], list) else ann["segmentation"]
        [image] = _looked_up(self.imgs, [ann["image_id"]], "image")
        return maskUtils.from_polygons(shape, image["height"], image["width"])

    def annToMask(self, ann: Record) -> np.ndarray:
        """An annotation's uint8 (H, W) mask."""
        return maskUtils.decode(self.annToRLE(ann))

    def showAnns(self, anns: Sequence[Record], draw_bbox: bool = False) -> None:
        """Draw annotations on matplotlib's current axes, or print captions."""
        for ann in anns:
            if "caption" in ann:
                print(ann["caption"])
            else:
                from toolkit.pycocotools.drawing import draw

                draw(self, ann, draw_bbox)

    def download(self, tarDir: storage.StrPath | None = None, imgIds: Any = ()) -> None:
        """Copy each image that `tarDir` lacks from its "coco_url"."""
        if tarDir is None:
            raise ContentError("Give the folder for the images as tarDir.")
        for image in self.loadImgs(imgIds) or self.imgs.values():
            name = image["file_name"]
            if os.path.isabs(name) or ".." in name.replace("\\", "/").split("/"):
                raise ContentError(f"The file name {name!r} leads out of {tarDir}. Correct it.")
            if not storage.exists(target := storage.join(tarDir, name)):
                storage.copy(image["coco_url"], target)

    def _packed(self) -> PackedFile | None:
        """The file, as long as it is all that there is to know."""
        return self._file if vars(self).keys().isdisjoint(("dataset", *_INDEXES)) else None

    def _packed_truth(self) -> PackedFile | None:
        return self._packed() if self._truth is None else None

    def _unpack(self) -> None:
        if self._file is None:
            return
        dataset = self._file.load()
        if self._truth is not None:
            dataset = results_dataset(dataset, self._truth.dataset, None)
        elif not isinstance(dataset, dict):
            raise ContentError(f"{self._file.name} is not a JSON object. Read results with `loadRes`.")
        vars(self).setdefault("dataset", dataset)
        self._index(dataset)

    def _index(self, dataset: Mapping[str, Any]) -> None:
        self._file = self._truth = None
        self._lists = {
            key: list(dataset[key]) for key in ("images", "categories", "annotations") if key in dataset
        }

    def _listed(self, key: str) -> list[Record]:
        self._unpack()
        return self._lists.get(key, [])

    def _by_id(self, key: str) -> dict[Any, Record]:
        records = self._listed(key)
        try:
            return {record["id"]: record for record in records}
        except KeyError:
            row = next(row for row, record in enumerate(records) if "id" not in record)
            raise MissingKeyError(f'The record at index {row} of "{key}" has no "id". Add it.') from None

    def _of_images(self, images: Iterable[Any]) -> list[Record]:
        groups = self.imgToAnns
        return [ann for image in images for ann in groups.get(image, ())]


def is_plain(coco: Any) -> bool:
    """Whether `coco` is ours, and finds its annotations and their masks in our way."""
    return isinstance(coco, COCO) and all(
        getattr(getattr(coco, name), "__func__", None) is method for name, method in _LOOKUPS.items()
    )


def annotations_of(coco: Any, images: Sequence[Any], categories: Sequence[Any]) -> list[Record]:
    """The annotations in `images`, of `categories` if any are given. Each image's keep their order."""
    if not is_plain(coco):
        return coco.loadAnns(coco.getAnnIds(imgIds=images, catIds=categories))
    # Where few images are wanted, this is one batch of many, which an index serves best.
    is_indexed = "imgToAnns" in vars(coco) or 2 * len(images) < len(coco._listed("images"))
    in_images, in_categories = set(images), set(categories)
    anns = [
        ann
        for ann in (coco._of_images(images) if is_indexed else coco._listed("annotations"))
        if (is_indexed or ann["image_id"] in in_images)
        and (not in_categories or ann["category_id"] in in_categories)
    ]
    by_id = vars(coco).get("anns")
    if by_id is None or all(by_id.get(ann["id"], ann) is ann for ann in anns):
        return anns
    # A record that was put into `anns` replaces the listed one. One that merely shares its id does not.
    listed = {id(ann) for group in coco.imgToAnns.values() for ann in group}
    return [ann if id(other := by_id.get(ann["id"], ann)) in listed else other for ann in anns]


_LOOKUPS = {name: vars(COCO)[name] for name in ("getAnnIds", "loadAnns", "annToRLE")}


def _several(values: Any) -> list[Any]:
    """One id or name, or any collection of them, as a list."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _looked_up(index: Mapping[Any, Record], ids: Any, noun: str) -> list[Record]:
    try:
        return [index[key] for key in _several(ids)]
    except KeyError as error:
        raise MissingKeyError(f"There is no {noun} with the id {error.args[0]!r}.") from None
