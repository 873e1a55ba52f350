"""Helpers for heads that classify boxes. The heads of the R-CNN family themselves are not here."""
