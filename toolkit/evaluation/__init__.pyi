from .cityscapes_evaluation import CityscapesInstanceEvaluator as CityscapesInstanceEvaluator
from .cityscapes_evaluation import CityscapesSemSegEvaluator as CityscapesSemSegEvaluator
from .coco_evaluation import COCOEvaluator as COCOEvaluator
from .coco_evaluation import instances_to_coco_json as instances_to_coco_json
from .detection.benchmarks import get_protocol as get_protocol
from .detection.benchmarks import register_protocol as register_protocol
from .detection.files import evaluate_coco as evaluate_coco
from .detection.files import evaluate_detections as evaluate_detections
from .detection.files import evaluate_proposals as evaluate_proposals
from .detection.protocol import Protocol as Protocol
from .detection.result import EvaluationResult as EvaluationResult
from .evaluator import DatasetEvaluator as DatasetEvaluator
from .evaluator import DatasetEvaluators as DatasetEvaluators
from .evaluator import inference_context as inference_context
from .evaluator import inference_on_dataset as inference_on_dataset
from .lvis_evaluation import LVISEvaluator as LVISEvaluator
from .mean_ap import MeanAveragePrecision as MeanAveragePrecision
from .multitask.evaluator import MultiTaskEvaluator as MultiTaskEvaluator
from .multitask.task import DatasetTask as DatasetTask
from .multitask.task import Task as Task
from .multitask.task import TaskConfig as TaskConfig
from .panoptic_evaluation import COCOPanopticEvaluator as COCOPanopticEvaluator
from .pascal_voc_evaluation import PascalVOCDetectionEvaluator as PascalVOCDetectionEvaluator
from .results_table import format_results as format_results
from .rotated_coco_evaluation import RotatedCOCOEvaluator as RotatedCOCOEvaluator
from .segmentation.cityscapes_instances import (
    evaluate_cityscapes_instances as evaluate_cityscapes_instances,
)
from .segmentation.cityscapes_pixels import evaluate_cityscapes_sem_seg as evaluate_cityscapes_sem_seg
from .segmentation.panoptic import evaluate_panoptic as evaluate_panoptic
from .segmentation.sem_seg import evaluate_sem_seg as evaluate_sem_seg
from .sem_seg_evaluation import SemSegEvaluator as SemSegEvaluator
from .testing import print_csv_format as print_csv_format
from .testing import verify_results as verify_results
