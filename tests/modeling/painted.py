"""A model that finds what a test has painted."""

import numpy as np
import torch
from scipy import ndimage

from toolkit.structures import Boxes, Instances, RotatedBoxes


class Finder(torch.nn.Module):
    """Each bright patch of `least` pixels in channel c is an object of class c. It has two keypoints: where
    the patch is brightest, and its first corner."""

    def __init__(self, least=1, rotated=False):
        super().__init__()
        self.least, self.rotated, self.batches = least, rotated, []

    def forward(self, batch):
        self.batches.append(len(batch))
        return [{"instances": self.find(sample)} for sample in batch]

    def find(self, sample):
        size = sample["height"], sample["width"]
        image = torch.nn.functional.interpolate(sample["image"][None].float(), size, mode="bilinear")[0]
        shrunk = sample["image"][0].numel() / (size[0] * size[1])
        boxes, classes, masks, points = [], [], [], []
        for channel, plane in enumerate(image.numpy()):
            labels, _ = ndimage.label(plane > 100)
            for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
                if (mask := labels == label).sum() * shrunk >= self.least:
                    y, x = np.unravel_index((plane * mask).argmax(), size)
                    boxes.append([columns.start, rows.start, columns.stop, rows.stop])
                    points.append([[x + 0.5, y + 0.5, plane[y, x] / 255], [columns.start, rows.start, 0.1]])
                    classes.append(channel)
                    masks.append(mask)
        corners = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
        low, high = corners[:, :2], corners[:, 2:]
        turned = torch.cat([(low + high) / 2, (high - low).flip(1), torch.full((len(low), 1), 90.0)], 1)
        return Instances(
            size,
            pred_boxes=RotatedBoxes(turned) if self.rotated else Boxes(corners),
            scores=torch.full((len(boxes),), 0.9),
            pred_classes=torch.tensor(classes, dtype=torch.int64),
            pred_masks=torch.from_numpy(np.array(masks, bool).reshape(-1, *size)),
            pred_keypoints=torch.tensor(points, dtype=torch.float32).view(-1, 2, 3),
        )
