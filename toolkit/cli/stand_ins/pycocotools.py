"""Turns into `toolkit.pycocotools`."""

from toolkit.cli.absent import explain_absent_names
from toolkit.utils.aliases import alias_package

explain_absent_names()
alias_package("pycocotools", "toolkit.pycocotools")
