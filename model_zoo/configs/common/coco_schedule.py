"""Learning-rate multipliers for COCO in batches of 16, where "1x" is 90,000 iterations.

Each warms up over 1,000 iterations and falls tenfold twice. Set `train.max_iter` to match; another value
stretches the whole schedule.
"""

from typing import Any

from fvcore.common.param_scheduler import MultiStepParamScheduler

from toolkit.config import LazyCall as L
from toolkit.solver import WarmupParamScheduler


def _stepped(first_drop: int, second_drop: int, end: int) -> Any:
    steps = L(MultiStepParamScheduler)(values=[1.0, 0.1, 0.01], milestones=[first_drop, second_drop, end])
    return L(WarmupParamScheduler)(
        scheduler=steps, warmup_factor=0.001, warmup_length=1000 / end, warmup_method="linear"
    )


lr_multiplier_1x = _stepped(60_000, 80_000, 90_000)
lr_multiplier_2x = _stepped(120_000, 160_000, 180_000)
lr_multiplier_3x = _stepped(210_000, 250_000, 270_000)
lr_multiplier_6x = _stepped(480_000, 520_000, 540_000)
lr_multiplier_9x = _stepped(750_000, 790_000, 810_000)
