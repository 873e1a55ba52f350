"""pycocotools' interface on the toolkit's reader, masks and engine. Nothing here imports torch."""

import sys

from toolkit.pycocotools import coco, cocoeval, mask

__all__ = ["coco", "cocoeval", "install", "mask"]


def install() -> None:
    """Make `import pycocotools` give this package in this process, whether or not the real one is installed.

    Call it first: a module that has imported the real classes already keeps them.
    """
    modules = {"": sys.modules[__name__], ".coco": coco, ".cocoeval": cocoeval, ".mask": mask}
    sys.modules.update({f"pycocotools{name}": module for name, module in modules.items()})
