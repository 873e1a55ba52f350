"""Detectron2's names for torch's version, for seeding and for building documentation."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from toolkit.utils.seeding import seed_all_rng

__all__ = ["TORCH_VERSION", "fixup_module_metadata", "seed_all_rng"]

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def fixup_module_metadata(
    module_name: str, namespace: Mapping[str, Any], keys: Iterable[str] | None = None
) -> None:
    """Where `_DOC_BUILDING` is set, show what a package exports under the package's name.

    Elsewhere nothing changes, since pickles and saved configs name a class by its module.
    """
    if os.environ.get("_DOC_BUILDING"):
        for key in namespace if keys is None else keys:
            module = getattr(namespace[key], "__module__", None) or ""
            if not key.startswith("_") and module.startswith(f"{module_name}."):
                namespace[key].__module__ = module_name
