"""Turns into `toolkit`."""

from toolkit.cli.absent import explain_absent_names
from toolkit.utils.aliases import alias_package

explain_absent_names()
alias_package("detectron2", "toolkit")
