"""The standard COCO recipe, with boxes and masks."""

from omegaconf import OmegaConf

from toolkit import data
from toolkit.config import LazyCall as L
from toolkit.data import transforms as T
from toolkit.evaluation import COCOEvaluator

_train_mapper = L(data.DatasetMapper)(
    is_train=True,
    image_format="BGR",
    use_instance_mask=True,
    augmentations=[
        L(T.ResizeShortestEdge)(
            short_edge_length=list(range(640, 801, 32)), max_size=1333, sample_style="choice"
        ),
        L(T.RandomFlip)(horizontal=True),
    ],
)
_test_mapper = L(data.DatasetMapper)(
    is_train=False,
    image_format="${...train.mapper.image_format}",
    augmentations=[L(T.ResizeShortestEdge)(short_edge_length=800, max_size=1333)],
)

dataloader = OmegaConf.create(flags={"allow_objects": True})
dataloader.train = L(data.build_detection_train_loader)(
    dataset=L(data.get_detection_dataset_dicts)(names="coco_2017_train"),
    mapper=_train_mapper,
    total_batch_size=16,
    num_workers=4,
    image_cache=None,  # such as "8GB", to keep decoded images in memory
)
dataloader.test = L(data.build_detection_test_loader)(
    dataset=L(data.get_detection_dataset_dicts)(names="coco_2017_val", filter_empty=False),
    mapper=_test_mapper,
    num_workers=4,
)
dataloader.evaluator = L(COCOEvaluator)(dataset_name="${..test.dataset.names}")
