"""Turns into `toolkit`."""

from toolkit.utils.aliases import alias_package
from toolkit.utils.torchscript import supply_script

supply_script()
alias_package("detectron2", "toolkit")
