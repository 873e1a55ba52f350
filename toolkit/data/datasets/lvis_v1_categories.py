"""The categories of LVIS v1."""

from toolkit.data.datasets.builtin_meta import read_categories

LVIS_CATEGORIES = read_categories("lvis_v1")
