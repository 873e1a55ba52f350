"""The generated datasets that the projects train and test on."""

import os

from toolkit.data import DatasetCatalog
from toolkit.data.datasets.shapes import register_shapes
from toolkit.utils import comm


def shapes(name: str, num_images: int, seed: int, root: str) -> str:
    """Generate and register a dataset the first time that it is asked for, and return its name."""
    if name not in DatasetCatalog:
        # Ranks may not share a disk, and if they do they must not write the same files.
        register_shapes(name, os.path.join(root, f"rank{comm.get_rank()}"), num_images, seed)
    return name
