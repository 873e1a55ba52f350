"""Import paths that saved configs may hold, and where they lead today.

A config is saved with the shortest path of each name, so only a name that no package exports needs a row.
"""

MOVED = {
    "projects.shapes_yolo.model": "model_zoo.tiny_yolo",
    "toolkit.data.dataset_dicts": "toolkit.data.records.dataset_dicts",
    "toolkit.engine.build": "toolkit.engine.assembly.build",
    "toolkit.engine.schedules": "toolkit.engine.recipes.schedules",
}
"""By module, or by a single name."""


def present_path(path: str) -> str:
    module, _, name = path.rpartition(".")
    return MOVED.get(path) or (f"{MOVED[module]}.{name}" if module in MOVED else path)
