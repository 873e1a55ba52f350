"""Read Ultralytics' data.yaml and Darknet's obj.data: their settings and their classes."""

import os
import re
from collections.abc import Callable
from typing import Any

from toolkit.annotations.formats.common.class_lists import read_class_list
from toolkit.annotations.formats.common.folders import Tree, find_class_list, read_lines
from toolkit.annotations.formats.source import Source
from toolkit.annotations.formats.yolo.places import slashed, tails
from toolkit.annotations.formats.yolo.reader import MAX_CLASSES
from toolkit.annotations.formats.yolo.rows import YoloSpec
from toolkit.io import storage
from toolkit.utils.errors import InputError

CONFIG_ENDINGS = (".yaml", ".yml", ".data")

_CLASSES_KEY = re.compile(rb"""(^|[\r\n"']|^\xef\xbb\xbf)(names|nc)["']?\s*[:=]""")


def config_of(source: Source) -> str | None:
    """The name of the config that was named, or that lies in the folder that was."""
    name = source.file or find_config(source.tree, source.root)
    return name if name and name.lower().endswith(CONFIG_ENDINGS) else None


def find_config(tree: Tree, folder: str) -> str | None:
    """The name of the data.yaml or obj.data in `folder`, whatever it is."""
    names = tree.files(folder, CONFIG_ENDINGS)
    if "data.yaml" in names:
        return "data.yaml"
    configs = [name for name in names if _CLASSES_KEY.search(storage.read_bytes(os.path.join(folder, name)))]
    if len(configs) > 1:
        raise InputError(f"{folder} has several YOLO configs ({', '.join(configs)}). Name one.")
    return next(iter(configs), None)


def read_settings(config: str) -> dict[str, Any]:
    """A config's values that are not empty. Every scalar is a string."""

    def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if twice := [key for key, value in pairs if value != values[key]]:
            raise InputError(f'{config}: the key "{twice[0]}" stands twice, with two values. Remove one.')
        return values

    if config.lower().endswith(".data"):
        cells = (line.partition("=") for line in read_lines(config) if line[0] not in "#;")
        settings = once([(key.strip(), value.strip()) for key, _, value in cells])
    else:
        settings = _read_yaml(config, once)
    return {key: value for key, value in settings.items() if value and value not in ("null", "None", "~")}


def _read_yaml(config: str, mapping: Callable[[list[tuple[str, Any]]], dict[str, Any]]) -> dict[str, Any]:
    import yaml

    class Loader(yaml.composer.Composer, yaml.CBaseLoader):
        """It builds no objects, and a class named "no" or "007" keeps its name.

        libyaml parses, but its composer would overflow the stack where Python's raises an error.
        """

        def __init__(self, stream: bytes) -> None:
            yaml.CBaseLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            return mapping(self.construct_pairs(node, deep))

    try:
        settings = yaml.load(storage.read_bytes(config), Loader)
    except (yaml.YAMLError, RecursionError, TypeError) as error:
        raise InputError(f"{config}: this is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(settings, dict):
        raise InputError(f'{config}: this is not a YOLO config, which has the keys "train" and "names".')
    return settings


def read_spec(tree: Tree, config: str, settings: dict[str, Any]) -> YoloSpec:
    """What a config says about classes and rows."""

    def setting(key: str, parse: Callable[[Any], Any], example: str) -> Any:
        try:
            return parse(settings[key]) if key in settings else None
        except (ValueError, TypeError, AttributeError):
            raise InputError(
                f'{config}: "{key}" cannot be understood. Write it like `{key}: {example}`.'
            ) from None

    names: list[str] | None
    if isinstance(settings.get("names"), str):
        names = _names_in_file(config, settings["names"])
    else:
        names = setting("names", _names, "[cat, dog]") or find_class_list(tree, [storage.parent(config)])
    count_key = "classes" if config.lower().endswith(".data") else "nc"
    count = setting(count_key, _number, "2")
    if names and count is not None and count != len(names):
        raise InputError(
            f'{config}: "{count_key}" says {count} classes, but {len(names)} are named. A missing '
            "name moves those after it, so compare the list with the labels and correct one of the two."
        )
    task = setting("task", str.lower, "obb")
    return YoloSpec(
        names or [*map(str, range(count or 0))] or None,
        task if task in ("detect", "segment", "obb", "pose") else None,
        setting("kpt_shape", _keypoint_shape, "[17, 3]"),
        setting("kpt_names", lambda lists: {int(n): _names(lists[n]) for n in lists}, "{0: [head, tail]}")
        or {},
        setting("flip_idx", lambda indices: [*map(int, indices)], "[0, 2, 1]"),
    )


def unnamed_classes(settings: dict[str, Any]) -> set[int]:
    """The numbers that a mapping of names skips, once `read_spec` has accepted it."""
    names = settings.get("names")
    numbers = {*map(_number, names)} if isinstance(names, dict) else set()
    return {*range(max(numbers, default=0))} - numbers


def _names_in_file(config: str, value: str) -> list[str]:
    paths = (storage.join(storage.parent(config), tail) for tail in tails(slashed(value)))
    if path := next(filter(storage.is_file, paths), None):
        return read_class_list(path)
    raise InputError(
        f'{config}: "names" is {value[:80]!r}, which is neither a list nor a file that is there. '
        "Write it like `names: [cat, dog]`, or correct the path."
    )


def _names(value: list[str] | dict[str, str]) -> list[str]:
    if isinstance(value, dict):
        name_of = {_number(number): name for number, name in value.items()}
        if len(name_of) < len(value):
            raise ValueError
        value = [name_of.get(number, str(number)) for number in range(max(name_of) + 1)]
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise TypeError
    return value


def _keypoint_shape(value: list[str]) -> tuple[int, int]:
    count, dimensions = map(_number, value)
    if not count or dimensions not in (2, 3):
        raise ValueError
    return count, dimensions


def _number(text: str) -> int:
    if not 0 <= (number := int(text.removesuffix(".0"))) <= MAX_CLASSES:
        raise ValueError
    return number
