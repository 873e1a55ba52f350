"""DeepLab's config keys, polynomial schedule and dilated ResNet (Chen et al., 2017)."""

from toolkit.projects.deeplab.build_solver import build_lr_scheduler
from toolkit.projects.deeplab.config import add_deeplab_config
from toolkit.projects.deeplab.resnet import build_resnet_deeplab_backbone

__all__ = ["add_deeplab_config", "build_lr_scheduler", "build_resnet_deeplab_backbone"]
