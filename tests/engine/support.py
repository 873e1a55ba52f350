"""Small models and data in which every source of randomness matters."""

import random

import numpy as np
import torch
from fvcore.common.param_scheduler import CosineParamScheduler
from torch import nn

from toolkit.engine import Runner
from toolkit.evaluation import DatasetEvaluator
from toolkit.solver import WarmupParamScheduler
from toolkit.utils import comm


class NoisyData(torch.utils.data.Dataset):
    def __init__(self, size=20, noise=0.1):
        self.points = torch.randn(size, 3, generator=torch.Generator().manual_seed(0))
        self.noise = noise

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        jitter = self.noise * (np.random.rand() + random.random() + torch.rand(()).item())
        return {"x": self.points[index] + jitter, "y": self.points[index].sum(), "index": index}


class Regressor(nn.Module):
    def __init__(self, dropout=0.2):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 32), nn.BatchNorm1d(32), nn.Dropout(dropout), nn.Linear(32, 1))

    def forward(self, batch):
        outputs = self.net(torch.stack([sample["x"] for sample in batch]))[:, 0]
        if not self.training:
            return list(outputs)
        errors = outputs - torch.stack([sample["y"] for sample in batch])
        return {"loss_square": errors.square().mean(), "loss_abs": errors.abs()}


class ErrorEvaluator(DatasetEvaluator):
    def reset(self):
        self.errors = []

    def process(self, inputs, outputs):
        self.errors += [abs(float(y - sample["y"])) for sample, y in zip(inputs, outputs, strict=True)]

    def evaluate(self):
        errors = sorted(error for part in comm.gather(self.errors) for error in part)
        return {"fit": {"error": sum(errors) / len(errors), "count": len(errors)}} if errors else None


def make_runner(work_dir=None, **changes):
    """A run with dropout, batch norm, random augmentation, momentum, a schedule and validation."""
    arguments = {
        "model": {"type": Regressor},
        "train_dataloader": {"dataset": NoisyData(), "batch_size": 4},
        "test_dataloader": {"dataset": NoisyData(7, noise=0), "batch_size": 2},
        "test_evaluator": ErrorEvaluator(),
        "optim_wrapper": {"type": "SGD", "lr": 0.02, "momentum": 0.9},
        "param_scheduler": WarmupParamScheduler(CosineParamScheduler(1, 0.1), 0.1, 0.2),
        "max_iter": None if "max_epochs" in changes else 17,
        "seed": 3,
        "device": "cpu",
    }
    return Runner(work_dir=work_dir, **arguments | changes)


def weights(source):
    """The weights of a model or a checkpoint file, as lists that compare exactly."""
    state = (
        source.state_dict()
        if isinstance(source, nn.Module)
        else torch.load(source, weights_only=True)["model"]
    )
    return {name: tensor.tolist() for name, tensor in state.items()}
