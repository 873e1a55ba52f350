"""Training on tiles of large images, which are cut as they are needed."""

import numpy as np
from fvcore.transforms import CropTransform, NoOpTransform, Transform

from toolkit.data.transforms.augmentation import Augmentation, shape_only
from toolkit.utils.errors import InputError


class RandomTile(Augmentation):
    """Cut out a square of `size` pixels, or less where the image is smaller, as `TiledDetector` does.

    Args:
        on_object: the share of tiles that hold the centre of a random object. The others lie anywhere.
        whole_image: the share of images that stay whole.
    """

    def __init__(self, size: int, on_object: float = 0.8, whole_image: float = 0.1) -> None:
        if size < 1 or not (0 <= on_object <= 1 and 0 <= whole_image <= 1):
            raise InputError(
                f"A tile has a size from 1 and shares from 0 to 1, not {size, on_object, whole_image}."
            )
        self.size, self.on_object, self.whole_image = size, on_object, whole_image

    @shape_only
    def get_transform(self, image: np.ndarray, boxes: np.ndarray | None) -> Transform:
        if np.random.random() < self.whole_image:
            return NoOpTransform()
        sides = np.array(image.shape[1::-1])
        tile = np.minimum(sides, self.size)
        low, high = np.zeros(2, int), sides - tile
        if boxes is not None and len(boxes) and np.random.random() < self.on_object:
            centre = np.reshape(boxes[np.random.randint(len(boxes))], (2, 2)).mean(0).astype(int)
            low, high = np.clip(centre - tile + 1, 0, high), np.clip(centre, 0, high)
        return CropTransform(*np.random.randint(low, high + 1).tolist(), *tile.tolist(), *sides.tolist())
