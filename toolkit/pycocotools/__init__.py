"""pycocotools' interface on the toolkit's reader, masks and engine. Nothing here imports torch."""

from toolkit.pycocotools import _mask, coco, cocoeval, mask
from toolkit.utils.aliases import alias_package

__all__ = ["_mask", "coco", "cocoeval", "install", "mask"]


def install() -> None:
    """Make `import pycocotools` give this package in this process, whether or not the real one is installed.

    Call it first: a module that has imported the real classes already keeps them.
    """
    alias_package("pycocotools", __name__)
