"""Datasets, loaders, evaluators, native layers and a small runner for detection research."""

from toolkit import _C

__version__ = "0.2.0"

# Where the native module has not been built, Python imports the folder of its stubs in its place.
if not hasattr(_C, "with_cuda"):
    raise ImportError(
        f"{__path__[0]} is source code whose native module is not built. To use an installed toolkit, start "
        "Python in another folder. To use this one, run `pip install -e .` in the folder above it."
    )

from toolkit.utils import absent as _absent

_absent.explain_absent_names()
