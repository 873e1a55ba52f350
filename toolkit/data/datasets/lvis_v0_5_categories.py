"""The categories of LVIS v0.5."""

from toolkit.data.datasets.builtin_meta import read_categories

LVIS_CATEGORIES = read_categories("lvis_v0.5")
