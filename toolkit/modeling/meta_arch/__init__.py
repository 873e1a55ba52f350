"""The registries of whole models and of semantic segmentation heads, which projects fill."""

from toolkit.modeling.meta_arch.build import META_ARCH_REGISTRY, build_model
from toolkit.modeling.meta_arch.semantic_seg import SEM_SEG_HEADS_REGISTRY, build_sem_seg_head

__all__ = ["META_ARCH_REGISTRY", "SEM_SEG_HEADS_REGISTRY", "build_model", "build_sem_seg_head"]
