"""Turns into `toolkit.layers.deformable_attention`."""

from toolkit.utils.aliases import alias_package

alias_package("MultiScaleDeformableAttention", "toolkit.layers.deformable_attention")
