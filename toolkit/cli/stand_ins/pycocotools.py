"""Turns into `toolkit.pycocotools`."""

from toolkit.utils.aliases import alias_package

alias_package("pycocotools", "toolkit.pycocotools")
