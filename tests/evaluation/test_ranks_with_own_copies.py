"""Each rank reads its own copy of the dataset."""

import torch

from tests.processes import on_ranks
from toolkit.evaluation import COCOEvaluator
from toolkit.structures import Boxes, BoxMode, Instances
from toolkit.utils import comm
from toolkit.utils.errors import InputError


def score_perfect_boxes(second_rank_reversed):
    rank, records = comm.get_rank(), []
    for number in range(6):
        boxes = [[10.0 * place, 0, 10 * place + 8, 30] for place in range(number + 1)]
        objects = [{"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0} for box in boxes]
        path = f"/machine{rank}/{number}.jpg"
        records.append(
            {"file_name": path, "image_id": path, "height": 99, "width": 99, "annotations": objects}
        )
    evaluator = COCOEvaluator(records[::-1] if rank and second_rank_reversed else records)
    for record in records[rank::2]:
        boxes = Boxes([one["bbox"] for one in record["annotations"]])
        scores, classes = torch.ones(len(boxes)), torch.zeros(len(boxes), dtype=torch.int64)
        found = Instances((99, 99), pred_boxes=boxes, scores=scores, pred_classes=classes)
        evaluator.process([record], [{"instances": found}])
    try:
        return evaluator.evaluate()
    except InputError as error:
        return str(error)


def test_other_folders_do_no_harm_and_another_order_is_refused():
    assert on_ranks(2, score_perfect_boxes, False)[0]["bbox"]["AP"] == 100
    assert all("another order" in message for message in on_ranks(2, score_perfect_boxes, True))
