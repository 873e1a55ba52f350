"""YOLOv5's optimiser and schedule. They need `train.max_epochs` and `train.iters_per_epoch`."""

from typing import Any

from toolkit.config import LazyCall as L
from toolkit.engine import YOLOv5ParamSchedulerHook

optim_wrapper: dict[str, Any] = {
    "constructor": "YOLOv5OptimizerConstructor",
    "optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.937, "weight_decay": 0.0005, "nesterov": True},
}
lr_multiplier = L(YOLOv5ParamSchedulerHook)(
    scheduler_type="linear", lr_factor=0.01, max_epochs="${oc.select:train.max_epochs,300}"
)
