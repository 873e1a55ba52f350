"""Optimisers. The runner fills in `params.model`. Neither decays the weights of normalisation layers."""

import torch

from toolkit.config import LazyCall as L
from toolkit.solver import get_default_optimizer_params

_params = L(get_default_optimizer_params)(weight_decay_norm=0.0)

SGD = L(torch.optim.SGD)(params=_params, lr=0.02, momentum=0.9, weight_decay=1e-4)
AdamW = L(torch.optim.AdamW)(params=_params, lr=1e-4, betas=[0.9, 0.999], weight_decay=0.1)
