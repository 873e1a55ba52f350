"""Turns into `toolkit.layers.deformable_attention`."""

from toolkit.cli.absent import explain_absent_names
from toolkit.utils.aliases import alias_package

explain_absent_names()
alias_package("MultiScaleDeformableAttention", "toolkit.layers.deformable_attention")
