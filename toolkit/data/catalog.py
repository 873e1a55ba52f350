"""The two registries that give a dataset's name its meaning: its records and its metadata."""

from collections import UserDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from toolkit.annotations.frames import for_pixels
from toolkit.io.pixel_rules import UNSTATED, PixelRules
from toolkit.utils.errors import InputError, unknown_name

if TYPE_CHECKING:
    from toolkit.data.records.table_dataset import TableDataset

__all__ = ["DatasetCatalog", "Metadata", "MetadataCatalog", "TableSource"]


@dataclass(frozen=True)
class TableSource:
    """A loading function for `DatasetCatalog.register` that also offers the table behind its records."""

    load: Callable[[], "TableDataset"]

    def __call__(self) -> list[dict[str, Any]]:
        return self.load().records()


class _Catalog(UserDict):
    kind: str

    def __missing__(self, name: str) -> Any:
        raise unknown_name(self.kind, name, self)

    def remove(self, name: str) -> None:
        """Forget `name`, so that it can be registered anew."""
        self.pop(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__.lstrip('_')}({', '.join(map(str, self))})"


class _DatasetCatalog(_Catalog):
    """Maps a name such as "coco_2017_val" to a function without arguments that loads the dataset."""

    kind = "dataset"

    def __missing__(self, name: str) -> Any:
        """A dataset's path, or `PATH#SPLIT`, is registered when it is first used as a name."""
        from toolkit.data.datasets.parts import register_if_path

        return self.data[name] if register_if_path(name) else super().__missing__(name)

    def register(self, name: str, func: Callable[[], Any]) -> None:
        """Add a dataset. `func` runs on each `get`, and returns the same records in the same order."""
        if not callable(func):
            raise TypeError(f"Register {name!r} with a function that returns its records, not the records.")
        if name in self:
            raise InputError(
                f"The dataset {name!r} is already registered. Choose another name, or call "
                f"DatasetCatalog.remove({name!r}) and MetadataCatalog.remove({name!r}) first."
            )
        self[name] = func

    def get(self, name: str) -> Any:  # type: ignore[override]
        """Load a dataset: usually a dict for each image, which carries the metadata's `PixelRules`."""
        with (rules := _pixel_rules(name)).in_force():
            records = self[name]()
        if (stated := rules.as_dict()) and isinstance(records, list):
            return [{**stated, **record} for record in records]
        return records

    def get_table(self, name: str, *, pixels: bool = True) -> "TableDataset | None":
        """Load a dataset without building its dicts. None, with nothing loaded, if no table backs it.

        Args:
            pixels: whether its images will be read. If not, they are not asked for their EXIF frame.
        """
        source = self[name]
        if not isinstance(source, TableSource):
            return None
        with (rules := _pixel_rules(name)).in_force(), for_pixels(pixels):
            dataset = source.load()
        if rules == UNSTATED:
            return dataset
        table = replace(dataset.table, pixel_rules=rules.over(dataset.table.pixel_rules))
        return replace(dataset, table=table)

    def list(self) -> list[str]:
        """The registered names."""
        return [*self]


def _pixel_rules(name: str) -> PixelRules:
    return PixelRules.of(MetadataCatalog.data.get(name, {}))


class Metadata(SimpleNamespace):
    """What holds for a whole dataset, such as `thing_classes`, as attributes that are set once."""

    name: str = "N/A"

    def __getattr__(self, key: str) -> Any:
        known = ", ".join(sorted(vars(self).keys() - {"name"})) or "nothing"
        raise AttributeError(
            f"The metadata of {self.name!r} has no {key!r}; it has {known}. "
            "Values that come from an annotation file appear once the dataset has been loaded."
        )

    def __setattr__(self, key: str, value: Any) -> None:
        if key in vars(self) and not _same(old := vars(self)[key], value):
            raise InputError(
                f"{key!r} of the dataset {self.name!r} is already {old!r} and cannot become {value!r}. "
                f"Use another dataset name, or `del metadata.{key}` first."
            )
        super().__setattr__(key, value)

    def as_dict(self) -> dict[str, Any]:
        """A shallow copy of the attributes."""
        return dict(vars(self))

    def set(self, **kwargs: Any) -> "Metadata":
        """Set several attributes, and return this object."""
        for key, value in kwargs.items():
            setattr(self, key, value)
        return self

    def get(self, key: str, default: Any = None) -> Any:
        """An attribute, or `default` if it is not set."""
        return getattr(self, key, default)


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if hasattr(old, "shape") or hasattr(new, "shape"):
        return np.array_equal(old, new)
    return old == new


class _MetadataCatalog(_Catalog):
    """Maps a dataset's name to its `Metadata`."""

    kind = "metadata"

    def __init__(self) -> None:
        super().__init__()
        self._deferred: dict[str, Callable[[], dict[str, Any]]] = {}

    def __getitem__(self, name: str) -> Metadata:
        metadata = super().__getitem__(name)
        if name in self._deferred:
            metadata.set(**self._deferred[name]())
            self._deferred.pop(name, None)
        return metadata

    def defer(self, name: str, values: Callable[[], dict[str, Any]]) -> None:
        """Set the attributes that `values` returns when the metadata of `name` is next asked for."""
        self.get(name)
        self._deferred[name] = values

    def get(self, name: str) -> Metadata:  # type: ignore[override]
        """The one `Metadata` of `name`, made empty on first use."""
        if not name:
            raise InputError(f"Metadata needs a dataset name, not {name!r}.")
        self.data.setdefault(name, Metadata(name=name))
        return self[name]

    def list(self) -> list[str]:
        """The names that have metadata."""
        return [*self]


DatasetCatalog = _DatasetCatalog()
MetadataCatalog = _MetadataCatalog()
