"""Turns into `toolkit`."""

from toolkit.utils.aliases import alias_package

alias_package("detectron2", "toolkit")
