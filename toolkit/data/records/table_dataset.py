"""Detectron2's dataset dicts, built on demand from an annotation table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from toolkit import _C
from toolkit.annotations.table import AnnotationTable
from toolkit.io.storage import join
from toolkit.structures import BoxMode
from toolkit.utils.collector import collector_paused


@dataclass(frozen=True, eq=False)
class TableDataset:
    """A dataset with one record for each image row of `table`. It holds arrays only, so it pickles cheaply.

    Attributes:
        table: its categories keep the ids of the file.
        class_ids: (C,) the "category_id" that records give for each category row.
        extra_annotation_keys: further fields that annotations keep, where they have them.
        label_map_root: the folder that `table.images.label_maps` are relative to.
    """

    table: AnnotationTable
    class_ids: np.ndarray
    extra_annotation_keys: tuple[str, ...] = ()
    label_map_root: str = ""

    label_map_key: ClassVar[str] = "sem_seg_file_name"
    objects_key: ClassVar[str] = "annotations"

    def __len__(self) -> int:
        return len(self.table.images)

    def record(self, index: int, objects: bool = True) -> dict[str, Any]:
        """A fresh dict for one image, which shares nothing with the table or with other records."""
        index = range(len(self))[index]
        return self._record(index, self._objects(self.table.by_image[index]) if objects else [])

    def records(self) -> list[dict[str, Any]]:
        """Every record."""
        by_image = self.table.by_image
        bounds = by_image.offsets.tolist()
        with collector_paused():
            objects = self._objects(by_image.values)
            return [self._record(i, objects[bounds[i] : bounds[i + 1]]) for i in range(len(self))]

    def _record(self, index: int, objects: list[dict[str, Any]]) -> dict[str, Any]:
        images = self.table.images
        record: dict[str, Any] = {
            "file_name": join(self.table.image_root or "", images.file_names[index]),
            "image_id": images.ids.item(index),
            self.objects_key: objects,
            **self._rules,
        }
        height, width = images.heights.item(index), images.widths.item(index)
        if height and width:
            record["height"], record["width"] = height, width
        if images.label_maps is not None and (label_map := images.label_maps[index]):
            record[self.label_map_key] = join(self.label_map_root, label_map)
        if images.negative is not None:
            record["neg_category_ids"] = self.table.categories.ids[images.negative[index]].tolist()
        if images.not_exhaustive is not None:
            rows = images.not_exhaustive[index]
            record["not_exhaustive_category_ids"] = self.table.categories.ids[rows].tolist()
        return record

    def _objects(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """The dicts of the annotations in `rows`."""
        annotations = self.table.annotations
        if annotations.rotated is None:
            boxes, mode = annotations.boxes, BoxMode.XYWH_ABS
        else:
            boxes, mode = annotations.rotated, BoxMode.XYWHA_ABS
        objects = [
            {"iscrowd": crowd, "bbox": box, "category_id": class_id, "bbox_mode": mode}
            for crowd, box, class_id in zip(
                annotations.iscrowd[rows].view(np.uint8).tolist(),
                boxes.take(rows, 0).tolist(),
                self.class_ids[annotations.category[rows]].tolist(),
                strict=True,
            )
        ]
        self._add_masks(objects, rows)
        if (keypoints := annotations.keypoints) is not None:
            for fields, row in zip(objects, rows.tolist(), strict=True):
                if len(points := keypoints[row]):
                    # Files name the pixel that holds a point; records give that pixel's centre.
                    fields["keypoints"] = (points.reshape(-1, 3) + _PIXEL_CENTRE).ravel().tolist()
        if self.extra_annotation_keys:
            self._add_extras(objects, rows)
        return objects

    @cached_property
    def _rules(self) -> dict[str, Any]:
        return self.table.pixel_rules.as_dict()

    @cached_property
    def _lacks_some_masks(self) -> bool:
        has_mask = self.table.annotations.has_mask
        return bool(has_mask.any() and not has_mask.all())

    def _add_masks(self, objects: list[dict[str, Any]], rows: np.ndarray) -> None:
        polygons, rles = self.table.annotations.polygons, self.table.annotations.rles
        if self._lacks_some_masks:
            for fields in objects:
                fields["segmentation"] = []
        if polygons is not None:
            masks = _C.objects.list_polygons(
                polygons.parts.values, polygons.parts.offsets, polygons.offsets, rows
            )
            for fields, mask in zip(objects, masks, strict=True):
                if mask:
                    fields["segmentation"] = mask
        if rles is not None:
            offsets = rles.counts.data.offsets
            for position in (offsets[1:][rows] > offsets[rows]).nonzero()[0].tolist():
                objects[position]["segmentation"] = rles[rows[position]]

    def _add_extras(self, objects: list[dict[str, Any]], rows: np.ndarray) -> None:
        annotations = self.table.annotations
        columns = {
            "id": annotations.ids,
            "area": annotations.areas,
            "score": annotations.scores,
            "num_keypoints": annotations.num_keypoints,
            "ignore": annotations.ignore,
            "difficult": annotations.ignore,
        }
        for key in self.extra_annotation_keys:
            if key == "image_id":
                values = self.table.images.ids[annotations.image[rows]]
            elif (column := columns.get(key)) is not None:
                values = column[rows].view(np.uint8) if column.dtype == bool else column[rows]
            else:
                continue
            for fields, value in zip(objects, values.tolist(), strict=True):
                fields[key] = value
        if annotations.extras is not None:
            for fields, extras in zip(objects, annotations.extras.take(rows), strict=True):
                fields.update({key: extras[key] for key in self.extra_annotation_keys if key in extras})


_PIXEL_CENTRE = np.array([0.5, 0.5, 0.0])
