"""COCO's people, with their 17 keypoints."""

from toolkit.config import LazyCall as L
from toolkit.data.detection_utils import create_keypoint_hflip_indices

from .coco_detection import dataloader

dataloader.train.dataset.update(names="keypoints_coco_2017_train", min_keypoints=1)
dataloader.train.mapper.update(
    use_keypoint=True,
    keypoint_hflip_indices=L(create_keypoint_hflip_indices)(dataset_names="${...dataset.names}"),
)
dataloader.test.dataset.names = "keypoints_coco_2017_val"
