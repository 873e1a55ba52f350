"""The keys that DeepLab adds to a yacs config."""

from typing import Any


def add_deeplab_config(cfg: Any) -> None:
    """Add DeepLab's keys to `cfg`, with their defaults."""
    cfg.INPUT.CROP.SINGLE_CATEGORY_MAX_AREA = 1.0
    cfg.SOLVER.update(POLY_LR_CONSTANT_ENDING=0.0, POLY_LR_POWER=0.9)
    cfg.MODEL.RESNETS.update(RES4_DILATION=1, RES5_MULTI_GRID=[1, 2, 4], STEM_TYPE="deeplab")
    cfg.MODEL.SEM_SEG_HEAD.update(
        ASPP_CHANNELS=256,
        ASPP_DILATIONS=[6, 12, 18],
        ASPP_DROPOUT=0.1,
        LOSS_TYPE="hard_pixel_mining",
        PROJECT_CHANNELS=[48],
        PROJECT_FEATURES=["res2"],
        USE_DEPTHWISE_SEPARABLE_CONV=False,
    )
