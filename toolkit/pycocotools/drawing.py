"""`COCO.showAnns`, which draws with matplotlib because its callers have an image on those axes."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.patches import Polygon, Rectangle

from toolkit.utils.colormap import random_color


def draw(coco: Any, ann: dict[str, Any], with_box: bool) -> None:
    """Add one annotation's mask, pose and perhaps box to the current axes, and leave their limits alone."""
    axes, color = pyplot.gca(), tuple(random_color(rgb=True, maximum=1).tolist())
    axes.set_autoscale_on(False)
    shape = ann.get("segmentation", [])
    if isinstance(shape, dict):
        axes.imshow(coco.annToMask(ann)[..., None] * np.array([*color, 0.5]))
    else:
        for part in shape:
            axes.add_patch(Polygon(np.reshape(part, (-1, 2)), facecolor=(*color, 0.4), edgecolor=color, lw=2))
    if "keypoints" in ann:
        points = np.reshape(ann["keypoints"], (-1, 3))
        for ends in coco.cats[ann["category_id"]].get("skeleton", ()):
            if (limb := points[np.subtract(ends, 1)])[:, 2].all():
                axes.plot(limb[:, 0], limb[:, 1], color=color, lw=3)
        axes.plot(*points[points[:, 2] > 0, :2].T, "o", color=color, markeredgecolor="black")
    if with_box:
        x, y, width, height = ann["bbox"]
        axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=color, lw=2))
