"""Find the list of a model's own classes."""

import os

from toolkit.annotations.formats.common.class_lists import read_class_list
from toolkit.annotations.formats.common.folders import Tree, find_class_list, nearby
from toolkit.annotations.formats.yolo.config import CONFIG_ENDINGS, find_config, read_settings, read_spec
from toolkit.annotations.pairing.options import Pairing
from toolkit.io import storage
from toolkit.utils.errors import InputError


def model_classes(pairing: Pairing, folder: str | None) -> list[str] | None:
    """Those that the option `names` gives, or else a config or a class list beside the predictions."""
    tree, path = Tree(), pairing.names
    if not path:
        places = nearby(folder) if folder and pairing.classes in ("", "from-0", "from-1") else []
        configs = (storage.join(place, name) for place in places if (name := find_config(tree, place)))
        if not (path := next(configs, "")):
            return find_class_list(tree, places)
    elif "," in path and not os.path.splitext(path)[1][1:].isalpha():
        return [name.strip() for name in path.rstrip(",").split(",")]
    if not storage.is_file(path):
        raise InputError(f"{path}: there is no such list of classes. Name a file, or write names=cat,dog.")
    if path.lower().endswith(CONFIG_ENDINGS):
        return read_spec(tree, path, read_settings(path)).names
    return read_class_list(path)
