"""torch 2.16 has no `torch.jit.script`, which `fvcore.nn` and many projects call while they are imported.

Take `fvcore.nn` from here, as `fvcore_nn`.
"""

import warnings
from typing import Any

import torch

__all__ = ["fvcore_nn", "supply_script"]


def _unscripted(function: Any, *_: Any, **__: Any) -> Any:
    return function


def supply_script() -> bool:
    """If `torch.jit.script` is missing, add one that leaves code to run as Python, and return True."""
    if is_missing := not hasattr(torch.jit, "script"):
        vars(torch.jit)["script"] = _unscripted
    return is_missing


_was_supplied = supply_script()
try:
    with warnings.catch_warnings():
        # Earlier versions announce the removal, about which the user can do nothing.
        warnings.filterwarnings("ignore", "`torch.jit.script` is ")
        import fvcore.nn as fvcore_nn
finally:
    if _was_supplied:
        del torch.jit.script
