"""Pair the ids and the names in a file of results with the images and classes of the ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from toolkit import _C
from toolkit.annotations.formats.coco.lists import rows_named
from toolkit.annotations.formats.coco.records import NO_KEY, Document, Records
from toolkit.annotations.ids import normalize_id
from toolkit.annotations.pairing.classes import SKIPPED, Numbered, class_rows, no_such_class, warn_if_misnamed
from toolkit.annotations.pairing.images import SEVERAL, as_number, image_rows, image_stem, rivals, why_not
from toolkit.annotations.pairing.options import IN_PYTHON, Pairing, flag
from toolkit.annotations.pairing.placement import Trial
from toolkit.annotations.problems import Reporter, Sieve
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads


@dataclass(eq=False, repr=False)
class ResultIds:
    """Ask for `images` first. They show who wrote the file, which `classes` goes by.

    Attributes:
        sound: (N,) bool. Where problems are collected, records that cannot be paired stop being so.
        shares_ids: whether the records name their images by ids that the ground truth's file states.
        by_ultralytics: whether each has a "file_name", and its stem as the "image_id".
    """

    document: Document
    records: Records
    truth: AnnotationTable
    pairing: Pairing
    reporter: Reporter
    sound: np.ndarray
    shares_ids: bool = False
    by_ultralytics: bool = False

    def images(self, found: Annotations) -> np.ndarray:
        """The (N,) image rows."""
        records, truth, declared = self.records, self.truth, self.pairing.images
        keys = records.keys("image")
        by_id = records.rows_in(truth.images, keys)
        named = None if declared == "ids" else self._names("image", "images")
        if named and not (truth.images.file_names.data.values.size or by_id.min(initial=0) < 0):
            named = None
        rows = self._images_by_name(*named, by_id) if named else self._images_by_id(found, by_id)
        self.shares_ids = truth.real_ids and np.array_equal(rows, by_id)
        return rows if self.sound.all() else rows.clip(0)

    def _images_by_name(self, names: list[str], place: np.ndarray, by_id: np.ndarray) -> np.ndarray:
        records, truth = self.records, self.truth
        rows = image_rows(names, truth)
        first = np.zeros(len(names), np.int64)
        first[place] = np.arange(len(place))
        ids = records.ids(records.keys("image")[first]).tolist()
        stems = [normalize_id(as_number(image_stem(name))) for name in names]
        self.by_ultralytics = "image_name" in records and ids == stems
        if pair := rivals(names, rows):
            raise InputError(
                f"{self.reporter.source}: {pair[0]!r} and {pair[1]!r} are both taken for one image of "
                f"{truth.source}. Keep only the predictions for its split."
            )
        image = rows[place]
        if truth.real_ids and not self.by_ultralytics:
            # An id chooses among namesakes.
            own = np.array([*map(image_stem, truth.images.file_names), None], object)[by_id]
            fits = own == np.array([*map(image_stem, names)], object)[place]
            image = np.where((image == SEVERAL) & fits, by_id, image)
        remedy = f" To go by the ids, give {flag('images=ids')}. {IN_PYTHON}" if "image" in records else ""
        self._reject(
            image < 0, lambda row: f"names {names[place[row]]!r}, which {why_not(image[row], truth)}{remedy}"
        )
        return image

    def _images_by_id(self, found: Annotations, by_id: np.ndarray) -> np.ndarray:
        """An "image_id" is an id of the ground truth, or the name of the image."""
        records, truth, declared = self.records, self.truth, self.pairing.images
        keys, fit = records.keys("image"), by_id.min(initial=0) >= 0
        if not fit:
            self._reject(keys == NO_KEY, 'has no "image_id" or "file_name". Add one.')
        elif declared == "ids" or (not declared and truth.real_ids and self._finds_objects(found, by_id)):
            return by_id
        distinct, place = _distinct(keys)
        names = [*map(str, records.ids(distinct).tolist())]
        by_name = image_rows(names, truth)[place]
        if declared == "names" or (not declared and not fit and by_name.min(initial=0) >= 0):
            self._reject(by_name < 0, lambda row: f"names an image that {why_not(by_name[row], truth)}")
            return by_name
        if not fit:
            missing = by_id < 0 if declared or (by_id >= 0).sum() >= (by_name >= 0).sum() else by_name < 0
            where = (
                f'"images" of {truth.source}. Check that both are for the same dataset and use the same ids'
            )
            self._reject(
                missing, lambda row: f"names image {records.id_of(keys[row])!r}, which is not in {where}."
            )
        if (
            not fit
            or np.array_equal(by_id, by_name)
            or (not truth.real_ids and truth.images.ids.dtype == object)
        ):
            return by_id
        remedy = f"Choose with {flag('images=names')} or {flag('images=ids')}. {IN_PYTHON}"
        as_ids = self._finds_objects(found, by_id)
        as_names = by_name.min(initial=0) >= 0 and self._finds_objects(found, by_name)
        if truth.real_ids and as_names:
            message = 'the boxes find their objects if "image_id" is the file\'s name, and not as an id.'
            self.pairing.doubt(self.reporter.source, f"{message} {remedy}")
        elif not truth.real_ids and as_ids == as_names:
            message = f'{truth.source} has no ids, and nothing shows which image an "image_id" means.'
            self.pairing.doubt(self.reporter.source, f'{message} Add "file_name" to each record. {remedy}')
        return by_name if as_names and not truth.real_ids else by_id

    def _finds_objects(self, found: Annotations, image: np.ndarray) -> bool:
        assert found.scores is not None
        trial = Trial.of(image, found.scores, self.truth, images=50)
        return 4 * trial.hits(found.boxes[trial.rows]) >= len(trial)

    def classes(self, found: Annotations, folder: str | None) -> np.ndarray:
        """The (N,) category rows, or SKIPPED. The file lies in `folder`."""
        records, truth, pairing = self.records, self.truth, self.pairing
        keys = records.keys("category")
        named = None if pairing.classes or pairing.names else self._names("category", "categories")
        if named and (rows := self._classes_by_name(*named)) is not None:
            known = replace(found, category=rows)
            known = known.take(rows >= 0) if pairing.unknown else known
            warn_if_misnamed(known, truth, self.reporter.source, pairing)
            return rows
        shared = self.shares_ids and not self.by_ultralytics and not pairing.names
        if self.reporter.problems is not None and shared and not pairing.classes:
            return rows_named(records, "category", truth.categories, self.sound, "", self.reporter)
        if keys.min(initial=0) == NO_KEY:
            if len(truth.categories) == 1 or pairing.classes == "any":
                if keys.max() == NO_KEY:
                    return np.zeros(len(keys), np.int32)
                keys = np.where(keys == NO_KEY, keys.max(), keys)
            several = f'has no "category_id", and there are {len(truth.categories)} to choose from. Add it.'
            self._reject(keys == NO_KEY, several)
        distinct, place = _distinct(keys)
        listed = None
        if pairing.names or not self.shares_ids:
            from toolkit.annotations.pairing.class_lists import model_classes  # Two COCO files need no YOLO.

            listed = model_classes(pairing, None if self.shares_ids else folder)
        found, source = replace(found, category=place), self.reporter.source
        numbered = Numbered(found, records.ids(distinct), truth, source, records.name, pairing, listed)
        if shared:
            return numbered.rows(["ids"], refuse=False)
        usual = "" if not self.by_ultralytics else "from-1"
        if usual and len(truth.categories) == 80 and truth.categories.ids[-1] == 90:
            usual = "ids"
        numberings = ["ids"] * truth.real_ids + ["from-0", "from-1", "without-first", "coco"]
        return numbered.rows(numberings, usual, refuse=not self.shares_ids)

    def _classes_by_name(self, names: list[str], place: np.ndarray) -> np.ndarray | None:
        """None if the names on either side are only numbers, so that the ids say more."""
        truth, has_ids = self.truth, "category" in self.records
        if has_ids and any(all(map(str.isdecimal, side)) for side in (names, truth.categories.names)):
            return None
        rows = class_rows(names, truth)[place]
        if has_ids and self.shares_ids:
            # An id chooses among namesakes.
            by_id = self.records.rows_in(truth.categories, self.records.keys("category"))
            fits = np.array([*truth.categories.names, None], object)[by_id] == np.array(names, object)[place]
            rows = np.where(fits & (rows < 0), by_id, rows)
        if rows.min(initial=0) < 0 and not self.pairing.unknown:
            message = no_such_class(names[place[rows.argmin()]], truth)
            by_number = f" To go by the ids, give {flag('classes=ids')}." if has_ids else ""
            raise InputError(f"{self.reporter.source}: {message}{by_number} {IN_PYTHON}")
        return np.where(rows < 0, np.int32(SKIPPED), rows)

    def _names(self, noun: str, key: str) -> tuple[list[str], np.ndarray] | None:
        """The distinct names of the records' "image" or "category", and each record's place among them.

        They stand in the records, or in the file's own list `key`. None unless every record has one.
        """
        records = self.records
        if f"{noun}_name" in records:
            keys = records.keys(f"{noun}_name")
            if keys.min() == NO_KEY and records.keys(noun).min() == NO_KEY:
                field = "file_name" if noun == "image" else "category_name"
                self._reject(keys == NO_KEY, f'has no "{field}", unlike others. Add it.')
            if keys.min() != NO_KEY:
                distinct, place = _distinct(keys)
                return [*map(str, records.ids(distinct).tolist())], place
        own = Records.of(self.document, key, noun)
        if not (len(own) and len(records)):
            return None
        distinct, place = _distinct(records.keys(noun))
        name_of = dict(zip(own.ids(own.keys("id")).tolist(), own.strings("name"), strict=True))
        names = [name_of.get(each, "") for each in records.ids(distinct).tolist()]
        return (names, place) if all(names) else None

    def _reject(self, faulty: np.ndarray, predicate: str | Callable[[int], str]) -> None:
        Sieve(len(faulty), self.records.name, self.reporter).reject(faulty, "unpaired", predicate)
        self.sound &= ~faulty


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with the inverse, which would sort every key. Most show in a sample."""
    distinct = np.array(sorted({*keys[:: len(keys) // 4096 + 1].tolist()}), np.int64)
    place = _C.json.find_rows(keys, distinct, get_num_threads())
    if len(missed := np.flatnonzero(place < 0)):
        more, among_more = np.unique(keys[missed], return_inverse=True)
        distinct, place[missed] = np.append(distinct, more), len(distinct) + among_more
    return distinct, place
