"""Small models that work wherever they are moved."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.engine.support import make_runner
from toolkit import layers
from toolkit.structures import BitMasks, Instances


class Sampler(nn.Module):
    """Regresses the engine tests' points through dropout, batch norm and each kernel that has a gradient."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(3, 128), nn.Unflatten(1, (8, 4, 4)), nn.BatchNorm2d(8))
        self.offsets, self.deform = nn.Conv2d(8, 18, 1), layers.DeformConv(8, 8, 3, padding=1)
        self.bias = nn.Parameter(torch.zeros(8))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Flatten(), nn.Linear(32, 1))
        self.types = set()

    def forward(self, batch):
        x, y = (torch.stack([sample[key] for sample in batch]).to(self.bias.device) for key in "xy")
        maps = self.stem(x)
        maps = layers.bias_act(self.deform(maps, self.offsets(maps)), self.bias, act="lrelu")
        pooled = layers.roi_align(maps, [x.new_tensor([[0.3, 0.2, 3.1, 3.4]])] * len(x), 2)
        outputs = self.head(pooled)[:, 0]
        if not self.training:
            return list(outputs)
        self.types.add(outputs.dtype)
        return {"loss_square": (outputs - y).square().mean()}


def sampler_runner(device, work_dir=None, **changes):
    optimizer = {"type": "AdamW", "lr": 0.003}
    options = {"model": {"type": Sampler}, "optim_wrapper": optimizer, "max_iter": 12, "device": device}
    return make_runner(work_dir, **options | changes)


class Spotter(nn.Module):
    """The bright pixels of channel c are one object of class c, whose one keypoint is its centre."""

    def __init__(self):
        super().__init__()
        self.threshold = nn.Parameter(torch.tensor(127.0))

    def forward(self, batch):
        return [self.find(sample) for sample in batch]

    def find(self, sample):
        size, image = (sample["height"], sample["width"]), sample["image"].to(self.threshold.device)
        scores = F.interpolate(image[None].float(), size, mode="bilinear")[0] - self.threshold
        masks = BitMasks(scores > 0)
        boxes = masks.get_bounding_boxes()
        found = Instances(
            size,
            pred_boxes=boxes,
            scores=scores.new_tensor([0.9, 0.8, 0.7]),
            pred_classes=torch.arange(3, device=image.device),
            pred_masks=masks.tensor,
            pred_keypoints=F.pad(boxes.get_centers(), (0, 1), value=1)[:, None],
        )
        segments = masks.tensor.any(0).int(), [{"id": 1, "category_id": 0}]
        return {"instances": found[masks.nonempty()], "sem_seg": scores, "panoptic_seg": segments}
